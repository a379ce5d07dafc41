"""Pick a backend, and swap its attention."""
