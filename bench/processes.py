"""Measure in a process of its own, so that no heap, cache or thread pool is shared. This does not import torch."""

import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeVar

from paribus.engine.errors import TrainingError

T = TypeVar("T")


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            raise TrainingError("The process that measures was killed, perhaps for lack of memory.") from error


def peak_resident_bytes() -> int:
    if sys.platform == "linux":  # its `ru_maxrss` starts from the parent's
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
