"""What an objective must state."""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.packed import Float32, Int32, Int64, Packed


class Exercise(NamedTuple):
    """An array that is empty is not used."""

    inputs: Int32  # [T]
    rows: Int64  # [N], ascending: those whose outputs predict
    targets: Int32  # [N]
    weights: Float32 = np.empty(0, np.float32)  # [N], of the targets' losses; or [N, parts], in each part's sum
    prefixes: Int32 = np.empty(0, np.int32)  # [S]: each sequence's attention, by the rule of the kernels
    draws: Float32 = np.empty(0, np.float32)  # [N, 2] in (0, 1], with which a generator samples
    token_weights: Float32 = np.empty(0, np.float32)  # [T], of a discriminator's losses


class LossPart(NamedTuple):
    name: str
    share: float  # the loss is the sum of each part's mean times this
    divisor: int  # of its sum


class Totals(NamedTuple):
    """Of a whole step, over all ranks."""

    targets: int
    divisor: int  # of the summed loss
    parts: tuple[LossPart, ...] = ()

    @property
    def factors(self) -> Float32:
        """Of each part's sum, which give all parts the one divisor."""
        return np.array([part.share * max(self.divisor, 1) / max(part.divisor, 1) for part in self.parts], np.float32)


class Scorer(ABC):
    """How a trained model scores a text: the sum of its targets' log-probabilities, over some passes of the text."""

    name: str  # a few words, for reports

    @abstractmethod
    def passes(self, lengths: Int64) -> Int64:
        """For sequences of these lengths, [CLS] and [SEP] included."""

    @abstractmethod
    def pose(self, copies: Packed, offset: int) -> Exercise:
        """Each sequence is one pass of a text, and its key is the number of that pass. `offset` is the objective's."""


class Objective(ABC):
    title: str  # of a model that it trained
    attention: Literal["bidirectional", "causal", "reverse"]  # wherever there are no prefixes, as in fine-tuning
    offset: int  # the output at position i predicts the token at i + offset
    scorer: Scorer
    masks: bool = False  # whether it reads its `Masking`
    is_sparse: bool = False  # whether that bounds its targets
    has_prefixes: bool = False
    fills_masks: bool = False  # whether the trained model predicts what a [MASK] hides
    detects: bool = False  # whether it trains a discriminator beside a generator, and no language model

    @abstractmethod
    def pose(self, text: Packed, masking: Masking) -> Exercise: ...

    def count_targets(self, text: Packed, masking: Masking) -> int:
        """Every rank counts the targets of a whole step, so a quicker way is worth stating."""
        return len(self.pose(text, masking).targets)

    def totals(self, text: Packed, masking: Masking) -> Totals:
        return Totals(count := self.count_targets(text, masking), count)

    def weighed(self, exercise: Exercise, totals: Totals) -> Exercise:
        """With the weights that only the whole step can decide."""
        return exercise

    def untrained_loss(self, vocabulary: int) -> float:
        return math.log(vocabulary)

    def prefixes_of(self, exercise: Exercise, text: Packed) -> Int32:
        """Its attention, spelled out for a model that has another of its own."""
        lengths = np.diff(text.cu_seqlens)
        own = np.full_like(lengths, -1 if self.attention == "reverse" else 1) if self.is_directional else lengths
        return exercise.prefixes if len(exercise.prefixes) else own

    @property
    def visible_pairs(self) -> Fraction:
        """The mean share of a sequence's pairs of tokens that attention computes in pre-training."""
        return Fraction(1, 2 if self.is_directional else 1)

    @property
    def is_directional(self) -> bool:
        return self.attention != "bidirectional"

    @property
    def pools_last(self) -> bool:
        """Fine-tuning reads a position that has seen its whole sequence: the first, if that one has."""
        return self.attention == "causal"
