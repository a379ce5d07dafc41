"""The hardware: ranks, memory, and the check of the kernels at start-up."""
