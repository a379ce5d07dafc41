"""Compile or list the launches for a GPU that is not there.

Launches still go through Triton's own launcher, so types, alignment hints and specialization are those of a real run.
Only the driver is replaced, and the launch stops short of the GPU.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from inspect import signature
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from paribus.kernels.contract.unavailable import BackendUnavailable
from paribus.kernels.triton import cublas, runtime
from paribus.kernels.triton.launch_table import settings
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.volta import launch as volta
from paribus.kernels.volta.nvrtc import build


class KernelLaunch(NamedTuple):
    kernel: Any  # Triton's CompiledKernel: one object for each variant
    grid: tuple[int, ...]
    arguments: dict[str, Any]  # those that the compiled code takes, in its order
    constants: dict[str, Any]  # those that were compiled into it


@dataclass(frozen=True)
class _Driver:
    architecture: int

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.architecture, 32)

    def get_current_device(self) -> int:
        return self.architecture  # Triton keeps compiled kernels by device

    def get_current_stream(self, device: int) -> int:
        return 0


@contextmanager
def _stand_in_driver(architecture: int) -> Iterator[None]:
    if runtime.INTERPRETED:
        raise BackendUnavailable("Triton compiles nothing under TRITON_INTERPRET=1. Unset it")
    # A property, because reading the active driver in order to restore it fails where there is no GPU.
    driver = _Driver(architecture)
    settings.cache_clear()
    try:
        with mock.patch.object(type(triton.runtime.driver), "active", property(lambda _: driver), create=True):
            yield
    finally:
        settings.cache_clear()


@contextmanager
def _stand_in_cublas(on_call: Callable[..., None]) -> Iterator[None]:
    with mock.patch.object(cublas, "call", on_call), mock.patch.object(torch.cuda, "current_blas_handle", int):
        yield


class _CompiledCuda:
    """A kernel of `paribus.kernels.volta`, in the shape of Triton's CompiledKernel."""

    def __init__(self, name: str, width: int, tile: int, drops: bool) -> None:
        code = build(name, width, tile, drops)
        self.name, self.asm = name, {"ptx": code["ptx"].decode(), "cubin": code["cubin"]}
        [shared] = re.findall(r"\.shared .*\[(\d+)\];", code["ptx"].decode())
        self.metadata = SimpleNamespace(num_warps=volta.WARPS, shared=int(shared))


_compiled_cuda = cache(_CompiledCuda)


@contextmanager
def absent_gpu(architecture: int, on_launch: Callable[[KernelLaunch], None]) -> Iterator[None]:
    """Within this, each launch is compiled for `architecture` and handed to `on_launch` instead of being run."""
    run = triton.JITFunction.run

    def compile_only(function: Any, *args: Any, grid: tuple[int, ...], warmup: bool, **kwargs: Any) -> None:
        kernel = run(function, *args, grid=grid, warmup=True, **kwargs)
        values = dict(zip(function.arg_names, args, strict=False)) | kwargs
        # Triton 3.1 lists the constants by name, and later versions give them a type of their own.
        types, fixed = kernel.src.signature, kernel.src.constants
        passed = [name for name, kind in types.items() if kind != "constexpr" and name not in fixed]
        constants = {name: values[name] for name in function.arg_names if name not in passed}
        on_launch(KernelLaunch(kernel, grid, {name: values[name] for name in passed}, constants))

    def compile_cuda(kernel: volta.CudaKernel, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
        fields = [x if kind == "P" else np.dtype(kind).type(x) for kind, x in zip(kernel.layout, args, strict=True)]
        arguments = {str(place): field for place, field in enumerate(fields)}
        on_launch(KernelLaunch(_compiled_cuda(*kernel.variant(constants)), grid, arguments, constants))

    with (
        _stand_in_driver(architecture),
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(volta.CudaKernel, "launch", compile_cuda),
        mock.patch.object(Launcher, "is_direct", False),
    ):
        yield


@contextmanager
def stubbed_launches(architecture: int, on_call: Callable[..., None]) -> Iterator[None]:
    """Within this, all of a launch's Python runs, and `on_call` takes the place of the call into C that ends it.

    Triton and `Launcher` remember the stubs as if they were compiled kernels, so the process is fit for nothing else.
    """
    kernel = SimpleNamespace(run=on_call, function=0, packed_metadata=(), launch_metadata=lambda *_: None)
    with (
        _stand_in_driver(architecture),
        _stand_in_cublas(on_call),
        mock.patch("triton.compiler.compile", return_value=kernel),
    ):
        yield


@contextmanager
def listed_launches(architecture: int, on_launch: Callable[[str, dict[str, Any]], None]) -> Iterator[None]:
    """Within this, nothing is compiled or run: `on_launch` gets each kernel's name and its arguments by name."""

    def launch(launcher: Launcher, grid: tuple[int, ...], *args: Any, **kwargs: Any) -> None:
        function = launcher.function.fn
        on_launch(function.__name__, dict(zip(signature(function).parameters, args, strict=False)) | kwargs)

    settings.cache_clear()
    try:
        with (
            mock.patch.object(Launcher, "launch", launch),
            mock.patch.object(volta.CudaKernel, "launch", lambda kernel, *_, **named: on_launch(kernel.name, named)),
            _stand_in_cublas(lambda name, *_: on_launch(name, {})),
            mock.patch.multiple(runtime, INTERPRETED=False, architecture=lambda: architecture),
        ):
            yield
    finally:
        settings.cache_clear()
