"""A GPU that is not at hand, at a speed that the user states."""

import math
import re
from dataclasses import dataclass

from paribus.engine.core.exceptions import UserError
from paribus.engine.train.meter import PEAKS


@dataclass(frozen=True)
class StatedGpu:
    name: str
    peaks: tuple[float, float]  # TFLOP/s in 16 bits, and in fp32
    mfu: float

    def peak(self, precision: str) -> float:
        return self.peaks[precision == "fp32"]

    def seconds(self, flops: float, precision: str) -> float:
        return flops / (self.mfu * self.peak(precision) * 1e12)


def stated_gpu(gpu: str | None, mfu: float | None, is_dry_run: bool) -> StatedGpu | None:
    if gpu is None and mfu is None:
        return None
    if gpu is None or mfu is None or not is_dry_run:
        raise UserError("To price a study, give all three of --dry-run, --gpu and --mfu, as in --gpu v100 --mfu 0.4.")
    if not 0.001 <= mfu <= 1:
        raise UserError(f"--mfu is {mfu:g}. Give a share of the peak from 0.001 to 1, such as 0.4 for 40%.")
    name = gpu.upper().replace("_", "-")
    for pattern, peaks in PEAKS.items():
        if re.search(rf"\b{pattern}\b", name):
            return StatedGpu(name, peaks, mfu)
    try:
        peak = float(gpu)
    except ValueError:
        peak = math.nan
    if not 0.001 <= peak <= 1e6:
        raise UserError(
            f"--gpu is '{gpu[:100]}'. Give v100, t4, a100, h100 or h200, or for another GPU its dense peak in "
            "TFLOP/s, such as 165."
        )
    return StatedGpu("GPU", (peak, peak), mfu)
