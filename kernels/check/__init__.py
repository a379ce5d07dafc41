"""Hold a backend against the reference."""
