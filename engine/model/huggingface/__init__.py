"""Checkpoints in the format of Hugging Face Transformers, read and written without that library."""
