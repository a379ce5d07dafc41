"""What this machine has, and what follows from it."""

import ctypes
import math
import os
import platform
import re
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Literal

import torch

from paribus.engine.config.settings import Precision
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.cores import share_when_contended
from paribus.engine.runs.version import code_version

DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SAMPLE_S, _FASTEST_CLOCK = 0.02, 3e9


def capability(device: torch.device) -> tuple[int, int]:
    major, minor = torch.cuda.get_device_capability(device)
    return major, minor


def best_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        # Not `is_bf16_supported`, which counts emulation and says yes on a V100.
        major = capability(device)[0]
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    return "bf16" if re.search(r"\b(avx512_bf16|amx_bf16)\b", _cpu_info()) else "fp32"


def compute_dtype(precision: Precision | Literal["auto"], device: torch.device) -> torch.dtype:
    """Refuses what the device cannot do."""
    precision = best_precision(device) if precision == "auto" else precision
    if device.type == "cuda":
        _check_gpu(device, precision)
    return DTYPES[precision]


def _check_gpu(device: torch.device, precision: Precision) -> None:
    major, minor = capability(device)
    built = [int(re.sub(r"\D", "", architecture)) for architecture in torch.cuda.get_arch_list()]
    if built and 10 * major + minor < min(built):
        raise UserError(
            f"torch {torch.__version__} has no code for the {device_name(device)} (sm_{major}{minor}). "
            "For a V100 or T4, run `make install STACK=v100`."
        )
    if precision == "bf16" and major < 8:
        raise UserError(f"The {device_name(device)} has no bf16. Set train.precision=fp16.")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    match = re.search(r"model name\s*: (.*)", _cpu_info())
    return match[1] if match else platform.machine()


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # a container may be given less
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "paribus": code_version()}
    for name in ("torch", "triton", "numpy", "tokenizers", "apex"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions | ({"cuda": torch.version.cuda} if torch.version.cuda else {})


def configure(device: torch.device) -> None:
    """Process-wide settings for training. Call it before the first GEMM, that of a check included."""
    if device.type == "cpu":
        keep_freed_memory()
        if torch.get_num_threads() > 1:
            share_when_contended()
        # oneDNN and torch's wrapper of it each keep 1024 compiled GEMMs. Nearly every batch has a new number of
        # tokens, so those caches would fill with gigabytes that are never used again.
        for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(variable, "64")
    else:
        torch.backends.cuda.matmul.allow_tf32 = False  # NVIDIA's containers turn it on, and fp32 would have 10 bits
        # A weight gradient sums over all tokens. cuBLAS splits such a sum, and by default adds the parts in 16 bits.
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. Mapping them afresh each step can cost half of a CPU step in page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """The time that `work` takes, with all that it leaves queued on the device."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    work()
    return now() - start


def kernel_seconds(work: Callable[[], object], device: torch.device) -> float:
    """The time that the device itself spends on `work`, which may be far less than Python takes to launch it."""
    work()  # it may compile
    once = seconds(work, device)
    if device.type != "cuda":
        return once
    repeats, stream = math.ceil(_SAMPLE_S / once), torch.cuda.current_stream(device)
    torch.cuda._sleep(int(repeats * once * _FASTEST_CLOCK))  # the GPU spins until all of it is queued
    start = stream.record_event(torch.cuda.Event(True))
    for _ in range(repeats):
        work()
    end = stream.record_event(torch.cuda.Event(True))
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 / repeats


def _cpu_info() -> str:
    with suppress(OSError):
        return Path("/proc/cpuinfo").read_text()
    return ""
