"""Sequences to batches: order, masking and packing, as a function of seed and step."""
