"""Execute the PTX of Triton or of NVRTC on the CPU.

Triton's own interpreter runs a kernel's source. This runs what the compiler made of it: layouts, shared memory,
barriers and tensor-core fragments. The meaning of each instruction follows NVIDIA's PTX ISA manual.
"""
