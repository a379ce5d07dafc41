"""Find the backend for a name, a device and a dtype."""

from typing import Literal

import torch

from paribus.kernels.contract.backend import Backend
from paribus.kernels.contract.unavailable import BackendUnavailable

BackendName = Literal["auto", "triton", "cpu", "reference"]


def resolve_backend(name: BackendName, device: torch.device, dtype: torch.dtype) -> BackendName:
    if name != "auto":
        return name
    if device.type == "cuda":
        return "triton"
    return "reference" if dtype == torch.float16 else "cpu"


def load_backend(name: BackendName, device: torch.device, dtype: torch.dtype) -> Backend:
    """Raises `BackendUnavailable` with the reason; never falls back to another backend."""
    name = resolve_backend(name, device, dtype)
    try:
        if name == "triton":
            from paribus.kernels import triton

            triton.require(device, dtype)
            return triton
        if name == "cpu":
            from paribus.kernels import cpu

            cpu.require(device, dtype)
            return cpu
    except ImportError as error:
        raise BackendUnavailable(
            f"the {name} backend cannot be imported ({error}). Install paribus again, or set runtime.backend=reference"
        ) from error

    from paribus.kernels import reference

    return reference
