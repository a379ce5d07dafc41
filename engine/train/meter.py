"""How much of its devices a run uses: FLOP/s, their share of the peak (MFU), and memory."""

import re

import torch

from paribus.engine.device.hardware import device_name
from paribus.engine.device.resident import peak_resident_bytes
from paribus.engine.device.world import World

# Dense TFLOP/s in 16 bits with fp32 sums, and in fp32, from NVIDIA's data sheets. The first match of a name counts.
PEAKS = {
    r"V100S": (130, 16.4),
    r"V100.PCIE": (112, 14),
    r"V100": (125, 15.7),
    r"T4": (65, 8.1),
    r"A[18]00": (312, 19.5),
    r"H100.PCIE": (756, 51),
    r"H[12]00.NVL": (835, 60),
    r"G?H[12]00": (989, 67),
}


def peak_tflops(device: torch.device, dtype: torch.dtype) -> float | None:
    name = device_name(device).upper()
    if device.type != "cuda" or "MIG" in name:
        return None
    known = (peaks for pattern, peaks in PEAKS.items() if re.search(rf"\b{pattern}\b", name))
    return next((peaks[dtype == torch.float32] for peaks in known), None)


def peak_memory(device: torch.device) -> int:
    """The most bytes so far: on a GPU those that torch has reserved, graphs included, and on a CPU resident ones."""
    return torch.cuda.max_memory_reserved(device) if device.type == "cuda" else peak_resident_bytes()


class Meter:
    def __init__(self, world: World, dtype: torch.dtype) -> None:
        self._world, self._peak = world, peak_tflops(world.device, dtype)

    def read(self, flops_per_s: float) -> dict[str, float]:
        """For work that all ranks did together."""
        tflops = flops_per_s / 1e12
        mfu = {"mfu": float(f"{tflops / (self._peak * self._world.size):.4g}")} if self._peak else {}
        return {"tflops": float(f"{tflops:.4g}"), **mfu, "peak_memory_bytes": peak_memory(self._world.device)}
