"""Many fine-tuning runs: the search, ensembles and the leaderboard."""
