"""Launch kernels in a few microseconds. Triton's own launcher takes longer than many of them run.

Triton compiles each variant, and from then on its compiled launcher is called directly.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import triton
from torch import Tensor

from paribus.kernels.triton import runtime

_ATTEMPTS, _PAUSE_S = 4, 0.5


class Launcher:
    """Decorates a `triton.jit` kernel. Pass its run-time arguments by position, and its constants by name."""

    # The call below is no public interface, so it is made only for the releases whose source it was written against.
    is_direct = not runtime.INTERPRETED and (3, 1) <= runtime.TRITON <= (3, 7)

    def __init__(self, function: Any) -> None:
        self.function = function
        self._variants: dict[object, Callable[..., None]] = {}

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return partial(self.launch, grid)

    def launch(self, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        if not self.is_direct:
            _patiently(partial(self.function[grid], *arguments, **constants))
            return
        device = triton.runtime.driver.active.get_current_device()
        kinds = [  # all that Triton specializes on
            (x.dtype, x.data_ptr() % 16 == 0)
            if (kind := type(x)) is Tensor
            else (x == 1, x % 16 == 0, -(2**31) <= x < 2**31)
            if kind is int
            else kind
            for x in arguments
        ]
        key = device, *kinds, *constants.items()
        if not (variant := self._variants.get(key)):
            variant = self._variants[key] = _patiently(partial(self._load, device, arguments, constants))
        variant(grid, arguments)

    def _load(self, device: int, arguments: tuple[Any, ...], constants: dict[str, Any]) -> Callable[..., None]:
        assert all(type(x) in (Tensor, int, float, type(None)) for x in arguments)
        kernel = self.function.run(*arguments, grid=None, warmup=True, **constants)
        run, stream = kernel.run, triton.runtime.driver.active.get_current_stream
        fixed = kernel.function, kernel.packed_metadata, None, None, None  # no hooks for Triton's profiler
        names = self.function.arg_names[len(arguments) :] if runtime.TRITON >= (3, 3) else []
        trailing = [constants[name] for name in names]
        return lambda grid, arguments: run(*(*grid, 1, 1)[:3], stream(device), *fixed, *arguments, *trailing)


def _patiently(work: Callable[[], Any]) -> Any:
    """Compiling reads and writes Triton's cache, and a network file system can fail for a moment."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return work()
        except OSError:
            time.sleep(_PAUSE_S)
    return work()
