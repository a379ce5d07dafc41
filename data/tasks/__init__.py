"""Labelled examples for fine-tuning: GLUE, and a user's own."""
