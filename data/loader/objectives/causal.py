import numpy as np

from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.objective import Exercise, Objective
from paribus.data.loader.objectives.packed import Packed
from paribus.data.loader.objectives.scorers import OnePass


class _Causal(Objective):
    """Each position predicts its neighbour on the side that it cannot see."""

    def pose(self, text: Packed, masking: Masking) -> Exercise:
        without_neighbour = text.cu_seqlens[1:] - 1 if self.offset > 0 else text.cu_seqlens[:-1]
        rows = np.delete(np.arange(len(text.tokens)), without_neighbour)
        return Exercise(text.tokens, rows, text.tokens[rows + self.offset])

    def count_targets(self, text: Packed, masking: Masking) -> int:
        return len(text.tokens) - len(text.keys)


class LeftToRight(_Causal):
    title, attention, offset = "A left-to-right language model", "causal", 1
    scorer = OnePass("left-to-right log-probability")


class RightToLeft(_Causal):
    title, attention, offset = "A right-to-left language model", "reverse", -1
    scorer = OnePass("right-to-left log-probability")
