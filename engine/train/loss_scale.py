from dataclasses import dataclass

import torch

from paribus.engine.errors import Diverged

INITIAL, LARGEST, GROWTH_INTERVAL = 2.0**16, 2.0**24, 2000
DIVERGED = "the run has diverged. Start a new one with a lower optim.lr."


@dataclass
class LossScale:
    """Keeps fp16 gradients in range: halves on overflow, and doubles after a long run without one."""

    value: float = 1.0
    dynamic: bool = False
    good_steps: int = 0

    @classmethod
    def for_dtype(cls, dtype: torch.dtype) -> "LossScale":
        return cls(INITIAL, dynamic=True) if dtype == torch.float16 else cls()

    def update(self, overflowed: bool) -> None:
        """Raises when a smaller scale cannot cure the overflow."""
        if overflowed and self.value <= 1:
            cause = "overflows even with a loss scale of 1" if self.dynamic else "is not finite"
            raise Diverged(f"The loss or its gradient {cause}: {DIVERGED}")
        if overflowed:
            self.value, self.good_steps = self.value / 2, 0
        elif self.dynamic:
            self.good_steps += 1
            if self.good_steps == GROWTH_INTERVAL:
                self.value, self.good_steps = min(2 * self.value, LARGEST), 0
