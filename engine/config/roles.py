"""What a setting means to the rest of the engine."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# Factors of the audit, for `Role.moves`.
WORK = ("tokens", "flops")
BATCHES = ("data_order", *WORK)

LENGTHS = ("train.steps", "train.epochs", "train.tokens", "train.flops")  # a run is given one of them


@dataclass(frozen=True)
class Role:
    """A field that states none decides results, and nothing more."""

    # What decides results names a study's units, confounds runs, and must be the same on resuming and on every rank.
    changes: Literal["results", "rounding", "nothing"] = "results"
    moves: tuple[str, ...] = ()  # the audit's factors that cannot stay the same when it changes
    sizes_epoch: bool = False  # so it moves `train.steps` too, where epochs are given
    is_shape: bool = False  # a field of the model's `Shape`, which `init` gives
    is_size: bool = False  # of the model. Sizes are varied together, and then count as one difference
    inherited: bool = False  # in fine-tuning, the pre-trained model decides it
    both_stages: bool = False  # a study passes it from pre-training to fine-tuning
    kept: bool = False  # left open, it stays as the run first chose it
    # `alike`: it decides a collective, so ranks that differ are refused. `first`: all take the first rank's value,
    # because the run records only that one, or because all must catch up with their devices at the same steps.
    ranks: Literal["own", "alike", "first"] = "own"
    list_of: str | None = None  # what it holds, if it is a list
    takes_mapping: bool = False  # such as {mntp: 15, l2r: 1}, which it holds as that text

    @staticmethod
    def among(metadata: Iterable[object]) -> "Role":
        return next((item for item in metadata if isinstance(item, Role)), Role())
