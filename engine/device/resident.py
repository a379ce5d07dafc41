"""This process's memory. It does not import torch, so that work without torch can be measured."""

import resource
import sys
from pathlib import Path


def peak_resident_bytes() -> int:
    if sys.platform == "linux":  # its `ru_maxrss` starts from the parent's
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
