from fractions import Fraction

import numpy as np

from paribus.data.loader.hashing import draw
from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.objective import Exercise, Objective
from paribus.data.loader.objectives.packed import Int32, Packed
from paribus.data.loader.objectives.scorers import OnePass


class PrefixLM(Objective):
    """T5's prefix LM: read the start of a text both ways, and predict the rest from left to right.

    Outside pre-training, the whole text is the prefix.
    """

    title, attention, offset, has_prefixes = "A prefix language model", "bidirectional", 1, True
    scorer = OnePass("log-probability after the first token", prefix=2)  # training has no shorter prefix

    @property
    def visible_pairs(self) -> Fraction:
        """The causal half, and half of the prefix's square, whose mean is a third."""
        return Fraction(2, 3)

    def prefixes(self, text: Packed) -> Int32:
        """[CLS], and from one token of the text to all of them."""
        lengths = np.diff(text.cu_seqlens)
        drawn = draw(text.keys, 0) % np.maximum(lengths - 2, 1).astype(np.uint64)
        prefixes: Int32 = np.minimum(2 + drawn.astype(np.int32), lengths - 1)
        return prefixes

    def pose(self, text: Packed, masking: Masking) -> Exercise:
        prefixes = self.prefixes(text)
        rows = np.flatnonzero(text.position >= prefixes[text.sequence]) - 1  # an earlier row would see its answer
        return Exercise(text.tokens, rows, text.tokens[rows + 1], prefixes=prefixes)

    def count_targets(self, text: Packed, masking: Masking) -> int:
        return len(text.tokens) - int(self.prefixes(text).sum())
