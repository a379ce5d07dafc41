"""Time one contender in a process of its own, so that no heap, cache or thread pool is shared."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from paribus.bench.ceiling import matmul_ceiling
from paribus.bench.contenders import contender
from paribus.bench.workload import Workload
from paribus.engine.train.hardware import keep_freed_memory, seconds
from paribus.engine.train.memory import explain_out_of_memory


@dataclass(frozen=True)
class Timings:
    seconds: list[float]  # of each step after the warm-up
    peak_bytes: int
    matmul_flops: float  # the ceiling, measured right after those steps


def time_in_new_process(name: str, workload: Workload, warmup: int, steps: int) -> Timings:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_time, name, workload, warmup, steps).result()


def _time(name: str, workload: Workload, warmup: int, steps: int) -> Timings:
    with explain_out_of_memory(workload.micro_batch_size):
        ready, device = contender(name, workload), workload.device
        times = [seconds(ready(step), device) for step in workload.steps(warmup + steps)]
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else _peak_resident_bytes()
    keep_freed_memory()
    return Timings(times[warmup:], peak, matmul_ceiling(workload))


def _peak_resident_bytes() -> int:
    if sys.platform == "linux":  # its `ru_maxrss` starts from the parent's
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
