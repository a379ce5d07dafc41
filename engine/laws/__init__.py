"""Scaling laws: loss as a function of parameters and tokens. Nothing here imports torch."""
