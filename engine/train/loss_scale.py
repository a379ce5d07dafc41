"""Dynamic loss scaling keeps fp16 gradients in range. The device decides, and the host hears of it afterwards."""

from dataclasses import dataclass

import torch
from torch import Tensor

from paribus.engine.errors import Diverged

INITIAL, LARGEST, GROWTH_INTERVAL = 2.0**16, 2.0**24, 2000
PATIENCE = 8  # so many bad steps in a row end a run
DIVERGED = "the run has diverged. Start a new one with a lower optim.lr."


@dataclass(frozen=True)
class LossScale:
    """As it stands after a step."""

    value: float = 1.0
    dynamic: bool = False
    good_steps: int = 0  # since it last changed
    bad_steps: int = 0  # in a row, that were not finite although the scale could fall no further

    @classmethod
    def for_dtype(cls, dtype: torch.dtype) -> "LossScale":
        return cls(INITIAL, dynamic=True) if dtype == torch.float16 else cls()

    def after(self, skipped: bool, value: float, good_steps: int) -> "LossScale":
        return LossScale(value, self.dynamic, good_steps, self.bad_steps + 1 if skipped and self.value <= 1 else 0)

    def check(self, is_last: bool) -> None:
        """One bad step is an accident. A run of them is divergence, also if the training ends before it does."""
        if self.bad_steps >= (2 if is_last else PATIENCE):
            cause = "overflows even with a loss scale of 1" if self.dynamic else "is not finite"
            raise Diverged(f"For {self.bad_steps} steps in a row the loss or its gradient {cause}: {DIVERGED}")


def rescale(value: Tensor, good_steps: Tensor, is_finite: Tensor) -> None:
    """In place: halve on overflow, and double after a long run without one."""
    good_steps.add_(1).mul_(is_finite)
    value.mul_(torch.where(is_finite, good_steps // GROWTH_INTERVAL + 1, 0.5)).clamp_(1, LARGEST)
    good_steps.remainder_(GROWTH_INTERVAL)
