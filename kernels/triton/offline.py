"""Compile or list the launches for a card that is not there.

Launches still go through Triton's own launcher, so types, alignment hints and specialization are those of a real run.
Only the driver is replaced, and the launch stops short of the card.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import signature
from typing import Any, NamedTuple
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

from paribus.kernels.errors import BackendUnavailable
from paribus.kernels.triton import runtime
from paribus.kernels.triton.flash.forward import attention_kernel
from paribus.kernels.triton.settings import settings


class Launch(NamedTuple):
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
def absent_card(architecture: int, on_launch: Callable[[Launch], None]) -> Iterator[None]:
    """Within this, each launch is compiled for `architecture` and handed to `on_launch` instead of being run."""
    if runtime.INTERPRETED:
        raise BackendUnavailable("Triton compiles nothing under TRITON_INTERPRET=1. Unset it")
    run = triton.JITFunction.run

    def compile_only(function: Any, *args: Any, grid: tuple[int, ...], warmup: bool, **kwargs: Any) -> None:
        kernel = run(function, *args, grid=grid, warmup=True, **kwargs)
        values = dict(zip(function.arg_names, args, strict=False)) | kwargs
        # Triton 3.1 lists the constants by name, and later versions give them a type of their own.
        types, fixed = kernel.src.signature, kernel.src.constants
        passed = [name for name, kind in types.items() if kind != "constexpr" and name not in fixed]
        constants = {name: values[name] for name in function.arg_names if name not in passed}
        on_launch(Launch(kernel, grid, {name: values[name] for name in passed}, constants))

    # A property, because reading the active driver in order to restore it fails where there is no card.
    driver = property(lambda _: _Driver(architecture))
    settings.cache_clear()
    try:
        with (
            mock.patch.object(type(triton.runtime.driver), "active", driver, create=True),
            mock.patch.object(triton.JITFunction, "run", compile_only),
        ):
            yield
    finally:
        settings.cache_clear()


@contextmanager
def listed_launches(architecture: int, on_launch: Callable[[str, dict[str, Any]], None]) -> Iterator[None]:
    """Within this, nothing is compiled or run: `on_launch` gets each kernel's name and its arguments by name."""

    def launcher(kernel: Any, grid: tuple[int, ...]) -> Callable[..., None]:
        names = signature(kernel.fn).parameters
        return lambda *args, **kwargs: on_launch(kernel.fn.__name__, dict(zip(names, args, strict=False)) | kwargs)

    settings.cache_clear()
    try:
        with (
            mock.patch.object(type(attention_kernel), "__getitem__", launcher),  # the interpreter has its own type
            mock.patch.multiple(runtime, INTERPRETED=False, architecture=lambda: architecture),
        ):
            yield
    finally:
        settings.cache_clear()
