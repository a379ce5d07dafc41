"""What an objective must state."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.packed import Int32, Int64, Packed


class Exercise(NamedTuple):
    inputs: Int32  # [T]
    rows: Int64  # [N], ascending: those whose outputs predict
    targets: Int32  # [N]


class Objective(ABC):
    title: str  # of a model that it trained
    attention: Literal["bidirectional", "causal", "reverse"]
    offset: int  # the output at position i predicts the token at i + offset
    masks: bool = False  # whether it reads its `Masking`

    @abstractmethod
    def pose(self, text: Packed, masking: Masking) -> Exercise: ...

    def count_targets(self, text: Packed, masking: Masking) -> int:
        """Every rank counts the targets of a whole step, so a quicker way is worth stating."""
        return len(self.pose(text, masking).targets)

    @property
    def is_directional(self) -> bool:
        return self.attention != "bidirectional"

    @property
    def pools_last(self) -> bool:
        """Fine-tuning reads a position that has seen its whole sequence: the first, if that one has."""
        return self.attention == "causal"
