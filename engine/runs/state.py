"""What a run carries from one step to the next, and so what a checkpoint stores."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class LossScale:
    """As it stands after a step."""

    value: float = 1.0
    dynamic: bool = False
    good_steps: int = 0  # since it last changed
    bad_steps: int = 0  # in a row, that were not finite although the scale could fall no further


@dataclass(frozen=True)
class UpdateState:
    """All but the weights, which a model needs before it can have a trainer."""

    moments: dict[str, Tensor]
    updates: int  # steps that were not skipped
    loss_scale: LossScale
