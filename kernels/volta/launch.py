"""Launch the kernels through the CUDA driver, on torch's device and stream."""

import ctypes
import struct
from collections.abc import Callable
from ctypes import byref, c_char_p, c_void_p
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from paribus.kernels.volta.nvrtc import build

WARPS = 4
CALL = "PPiiifPqif"  # the fields of `Call` in sequence.cuh, as `struct` spells them
_PARAMETERS, _PARAMETERS_SIZE, _END = 1, 2, 0  # CU_LAUNCH_PARAM_* in cuda.h


@dataclass(frozen=True)
class CudaKernel:
    """Called as a Triton kernel is, with the same arguments."""

    name: str
    tensors: int  # among its arguments, before those of `Call`

    @property
    def layout(self) -> str:
        return "P" * self.tensors + CALL

    def __getitem__(self, grid: tuple[int, int, int]) -> Callable[..., None]:
        return partial(self.launch, grid)

    def variant(self, constants: dict[str, Any]) -> tuple[str, int, int, bool]:
        """The arguments of `build`. A block owns 128 rows, and walks the other side in smaller tiles."""
        return self.name, constants["WIDTH"], min(constants["QUERIES"], constants["KEYS"]), constants["DROPOUT"]

    def launch(self, grid: tuple[int, int, int], *arguments: Any, **constants: Any) -> None:
        device = torch.cuda.current_device()
        _call("cuCtxSetCurrent", _context(device))  # autograd's thread may have none yet
        packed = struct.pack(self.layout, *[x.data_ptr() if isinstance(x, Tensor) else x for x in arguments])
        data, size = ctypes.create_string_buffer(packed), ctypes.c_size_t(len(packed))
        extra = (c_void_p * 5)(_PARAMETERS, ctypes.addressof(data), _PARAMETERS_SIZE, ctypes.addressof(size), _END)
        function, stream = _load(device, *self.variant(constants)), c_void_p(torch.cuda.current_stream().cuda_stream)
        _call("cuLaunchKernel", function, *grid, 32 * WARPS, 1, 1, 0, stream, None, extra)


@cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        _driver().cuGetErrorString(status, byref(text := c_char_p()))
        raise RuntimeError(f"CUDA error: {(text.value or b'unknown').decode()}, in {name}")


@cache
def _context(device: int) -> c_void_p:
    """The one that torch uses."""
    _call("cuDeviceGet", byref(handle := ctypes.c_int()), device)
    _call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), handle)
    return context


@cache
def _load(device: int, name: str, width: int, tile: int, drops: bool) -> c_void_p:
    """Into the current context, which is that of `device`."""
    _call("cuModuleLoadData", byref(module := c_void_p()), build(name, width, tile, drops)["cubin"])
    _call("cuModuleGetFunction", byref(function := c_void_p()), module, name.encode())
    return function
