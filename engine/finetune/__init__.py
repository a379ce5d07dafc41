"""Fine-tuning on GLUE and on tasks like it."""
