"""Our kernels as torch functions, for other people's models."""
