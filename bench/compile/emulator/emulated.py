"""A GPU that the Triton backend can launch its kernels on."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from paribus.bench.compile.emulator.machine import ALL_BLOCKS, execute
from paribus.bench.compile.emulator.spaces import GlobalMemory

if TYPE_CHECKING:  # it imports Triton
    from paribus.bench.compile.offline import KernelLaunch


def run_launch(launch: "KernelLaunch", ptx: str | None = None, blocks: slice = ALL_BLOCKS) -> GlobalMemory:
    kernel = launch.kernel
    warps, shared = kernel.metadata.num_warps, kernel.metadata.shared
    return execute(ptx or kernel.asm["ptx"], launch.arguments.values(), launch.grid, warps, shared, blocks)


def emulated_gpu(arch: int, on_launch: Callable[["KernelLaunch"], Any] = run_launch) -> AbstractContextManager[None]:
    """Within this, the Triton backend computes on CPU tensors by executing the PTX that it compiles for `arch`."""
    from paribus.bench.compile.offline import absent_gpu

    return absent_gpu(arch, on_launch)
