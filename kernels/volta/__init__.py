"""Attention for the V100 in CUDA, with scores in registers. docs/volta.md explains it.

The three kernels in `csrc` take the arguments of the Triton kernels of the same names, and stand in for any of them.
"""
