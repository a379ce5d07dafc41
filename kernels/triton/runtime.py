"""What the installed Triton can do, and on which GPU."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import triton

from paribus.kernels.contract.unavailable import BackendUnavailable


def _release(version: str) -> tuple[int, int]:
    major, minor = version.split(".")[:2]
    return int(major), int(minor)


VERSION: str = triton.__version__
TRITON = _release(VERSION)

# Triton reads TRITON_INTERPRET when a kernel is defined, so ask a kernel and not the environment.
INTERPRETED = not isinstance(triton.language.cdiv, triton.JITFunction)


def architecture() -> int:
    """The GPU that Triton compiles for, as in 70 for sm_70."""
    return int(triton.runtime.driver.active.get_current_target().arch)


def has_tensor_cores(capability: tuple[int, int]) -> bool:
    """Whether the installed Triton compiles 16-bit attention to tensor-core instructions for such a GPU.

    This goes by version, because a trial is not safe: 3.2 aborts the process for sm_70. For sm_70 and sm_75 alike,
    3.3 raises an error and later versions fall back to scalar arithmetic.
    """
    if capability >= (8, 0):
        return True
    if capability >= (7, 5):
        return (3, 1) <= TRITON <= (3, 2)
    return capability >= (7, 0) and TRITON == (3, 1)


def require(device: torch.device, dtype: torch.dtype) -> None:
    """Raise `BackendUnavailable` unless the kernels give right answers on this device in this dtype."""
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise BackendUnavailable(f"the triton backend has no {dtype} kernels. Set train.precision=auto")
    if INTERPRETED:
        _require_interpreter(dtype)
    elif device.type == "cuda" and not torch.version.hip:
        _require_gpu(torch.cuda.get_device_capability(device), dtype)
        cache_on_this_node()
    elif device.type != "meta":  # meta tensors drive compilation without a GPU
        raise BackendUnavailable(
            f"the triton backend needs an NVIDIA GPU, and the device is {device}. Set runtime.backend=auto, or "
            "TRITON_INTERPRET=1 in the environment to run the kernels slowly in Triton's interpreter"
        )


def cache_on_this_node() -> None:
    """Triton's default cache is in the home folder. On NFS, one node there replaces files that another is reading."""
    if "TRITON_CACHE_DIR" in os.environ or "TRITON_HOME" in os.environ:
        return
    with suppress(OSError):
        folder = Path(tempfile.gettempdir()) / f"paribus-triton-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()  # Triton loads code from it, so nobody else may have made it
        if found.st_uid == os.getuid() and not found.st_mode & 0o077 and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            os.environ["TRITON_CACHE_DIR"] = str(folder)


def _require_gpu(capability: tuple[int, int], dtype: torch.dtype) -> None:
    found = f"this GPU has compute capability {capability[0]}.{capability[1]}"
    if capability < (7, 0):
        raise BackendUnavailable(f"{found}, and Triton needs 7.0. Set runtime.backend=reference")
    if dtype == torch.bfloat16 and capability < (8, 0):
        raise BackendUnavailable(f"{found}, and bf16 needs 8.0. Set train.precision=fp16")


def _require_interpreter(dtype: torch.dtype) -> None:
    if dtype == torch.bfloat16:
        raise BackendUnavailable("Triton's interpreter computes bf16 wrongly. Set train.precision=fp32 or fp16")
    # With a later numpy, the interpreter of 3.1 gives wrong numbers in silence, and those up to 3.6 fail on loops.
    too_new = (2, 0) if TRITON < (3, 2) else (2, 4)
    if TRITON < (3, 7) and _release(np.__version__) >= too_new:
        raise BackendUnavailable(
            f"the interpreter of Triton {VERSION} does not work with numpy {np.__version__}. "
            f"Run pip install 'numpy<{too_new[0]}.{too_new[1]}'"
        )
