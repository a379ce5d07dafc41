"""A study's results, as one document in several formats."""
