"""A GPU that the Triton backend can launch its kernels on."""

from paribus.bench.compile.emulator.machine import execute


def run_launch(launch, ptx=None, blocks=slice(None)):
    kernel = launch.kernel
    resources = kernel.metadata.num_warps, kernel.metadata.shared
    return execute(ptx or kernel.asm["ptx"], launch.arguments.values(), launch.grid, *resources, blocks)


def emulated_gpu(arch, on_launch=run_launch):
    """Within this, the Triton backend computes on CPU tensors by executing the PTX that it compiles for `arch`."""
    from paribus.bench.compile.offline import absent_gpu

    return absent_gpu(arch, on_launch)
