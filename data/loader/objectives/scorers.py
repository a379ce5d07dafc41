"""The ways to score a text. Each sums over the text's own tokens, as minicons and BabyLM's pipeline do.

[CLS] and [SEP] are read but never scored. In training they bound a run of sentences, so their probability would tell
of the corpus's packing and not of the sentence.
"""

from dataclasses import dataclass

import numpy as np

from paribus.data.loader.objectives.objective import Exercise, Scorer
from paribus.data.loader.objectives.packed import Int64, Packed


@dataclass(frozen=True)
class OnePass(Scorer):
    """The model reads the text once, as it is."""

    name: str
    prefix: int = 0  # if any, how many positions see each other, [CLS] among them. They are not scored

    def passes(self, lengths: Int64) -> Int64:
        return (lengths - 1 > max(self.prefix, 1)).astype(np.int64)

    def pose(self, copies: Packed, offset: int) -> Exercise:
        is_scored = copies.position >= max(self.prefix, 1)
        is_scored[copies.cu_seqlens[1:] - 1] = False
        scored = np.flatnonzero(is_scored)
        prefixes = np.full(len(copies.keys) if self.prefix else 0, self.prefix, np.int32)
        return Exercise(copies.tokens, scored - offset, copies.tokens[scored], prefixes=prefixes)


@dataclass(frozen=True)
class PseudoLikelihood(Scorer):
    """Each token is hidden in a copy of its own (Salazar et al., 2020)."""

    name: str = "pseudo-log-likelihood"

    def passes(self, lengths: Int64) -> Int64:
        return lengths - 2

    def pose(self, copies: Packed, offset: int) -> Exercise:
        hidden: Int64 = copies.keys.astype(np.int64) + 1 + copies.cu_seqlens[:-1]
        inputs = copies.tokens.copy()
        inputs[hidden] = copies.vocabulary.mask
        return Exercise(inputs, hidden - offset, copies.tokens[hidden])
