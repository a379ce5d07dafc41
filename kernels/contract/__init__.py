"""What every backend implements."""
