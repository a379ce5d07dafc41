"""Dynamic loss scaling keeps fp16 gradients in range. The device decides, and the host hears of it afterwards."""

import torch
from torch import Tensor

from paribus.engine.core.exceptions import Diverged
from paribus.engine.runs.state import LossScale

INITIAL, LARGEST, GROWTH_INTERVAL = 2.0**16, 2.0**24, 2000
PATIENCE = 8  # so many bad steps in a row end a run
DIVERGED = "the run has diverged. Start a new one with a lower optim.lr."


def initial_scale(dtype: torch.dtype) -> LossScale:
    return LossScale(INITIAL, dynamic=True) if dtype == torch.float16 else LossScale()


def after_step(scale: LossScale, skipped: bool, value: float, good_steps: int) -> LossScale:
    return LossScale(value, scale.dynamic, good_steps, scale.bad_steps + 1 if skipped and scale.value <= 1 else 0)


def check_divergence(scale: LossScale, is_last: bool) -> None:
    """One bad step is an accident. A run of them is divergence, also if the training ends before it does."""
    if scale.bad_steps >= (2 if is_last else PATIENCE):
        cause = "overflows even with a loss scale of 1" if scale.dynamic else "is not finite"
        raise Diverged(f"For {scale.bad_steps} steps in a row the loss or its gradient {cause}: {DIVERGED}")


def rescale(value: Tensor, good_steps: Tensor, is_finite: Tensor) -> None:
    """In place: halve on overflow, and double after a long run without one."""
    good_steps.add_(1).mul_(is_finite)
    value.mul_(torch.where(is_finite, good_steps // GROWTH_INTERVAL + 1, 0.5)).clamp_(1, LARGEST)
    good_steps.remainder_(GROWTH_INTERVAL)
