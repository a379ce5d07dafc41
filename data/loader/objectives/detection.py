import math
from dataclasses import replace

import numpy as np

from paribus.data.loader.objectives.masked import Masked
from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.objective import Exercise, LossPart, Totals
from paribus.data.loader.objectives.packed import Packed
from paribus.data.loader.objectives.scorers import OnePass

_SPLIT, _DISCRIMINATOR_WEIGHT = (0.85, 0.0, 0.15), 50


class ReplacedTokenDetection(Masked):
    """ELECTRA. A small masked model fills the gaps, and the model itself judges of every token if it was replaced."""

    title, detects, fills_masks = "An ELECTRA discriminator", True, False
    scorer = OnePass("log-probability that no token was replaced")

    def pose(self, text: Packed, masking: Masking) -> Exercise:
        masked = super().pose(text, replace(masking, split=_SPLIT))
        draws = np.stack([1 - text.random(stream)[masked.rows] for stream in range(2)], 1).astype(np.float32)
        return masked._replace(draws=draws)

    def totals(self, text: Packed, masking: Masking) -> Totals:
        count = self.count_targets(text, masking)
        parts = LossPart("generator", 1, count), LossPart("discriminator", _DISCRIMINATOR_WEIGHT, len(text.tokens))
        return Totals(count, count, parts)

    def weighed(self, exercise: Exercise, totals: Totals) -> Exercise:
        return exercise._replace(token_weights=np.full(len(exercise.inputs), totals.factors[1]))

    def untrained_loss(self, vocabulary: int) -> float:
        return math.log(vocabulary) + _DISCRIMINATOR_WEIGHT * math.log(2)
