"""A trained model at work: loading, predicting and evaluating."""
