from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from paribus.data.loader.hashing import draw, uniform
from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.objective import Exercise, LossPart, Objective, Totals
from paribus.data.loader.objectives.packed import Packed

MAX_PARTS = 8

_COUNTER = 1 << 31  # that no part draws with


class Mixture(Objective):
    """Each sequence draws one of several objectives.

    As in GPT-BERT, a part counts by its share of the step's sequences, however many targets those have.
    """

    has_prefixes = True

    def __init__(self, parts: Sequence[tuple[str, Objective, float]]) -> None:
        """The heaviest part comes first."""
        self._names, self._parts, weights = zip(*parts, strict=True)
        total = sum(map(Fraction, weights))
        self._shares = [Fraction(weight) / total for weight in weights]
        # What the trained model is used as. Fine-tuning gains from seeing both ways.
        main = min(self._parts, key=lambda part: part.is_directional)
        self.title = f"{main.title} from a mixture of {' and '.join(self._names)}"
        self.attention, self.offset, self.fills_masks = main.attention, main.offset, main.fills_masks
        self.masks, self.scorer = any(part.masks for part in self._parts), main.scorer

    @property
    def visible_pairs(self) -> Fraction:
        pairs = (share * part.visible_pairs for share, part in zip(self._shares, self._parts, strict=True))
        return sum(pairs, Fraction())

    def _dealt(self, text: Packed) -> Iterator[tuple[int, Objective, NDArray[np.bool_]]]:
        """The parts that got any sequences, and which."""
        bounds = np.cumsum(np.array(self._shares[:-1], float))
        owners = np.searchsorted(bounds, uniform(draw(text.keys, _COUNTER)), "right")
        return ((index, self._parts[index], owners == index) for index in np.unique(owners))

    def pose(self, text: Packed, masking: Masking) -> Exercise:
        inputs, targets, prefixes = text.tokens.copy(), np.full_like(text.tokens, -1), np.diff(text.cu_seqlens)
        weights = np.zeros((len(inputs), len(self._parts)), np.float32)
        for index, part, chosen in self._dealt(text):
            own, places = text.take(chosen), np.flatnonzero(chosen[text.sequence])
            exercise = part.pose(own, masking)
            inputs[places], prefixes[chosen] = exercise.inputs, part.prefixes_of(exercise, own)
            targets[places[exercise.rows]] = exercise.targets
            weights[places[exercise.rows], index] = exercise.weights if len(exercise.weights) else 1
        rows = np.flatnonzero(targets >= 0)
        return Exercise(inputs, rows, targets[rows], weights[rows], prefixes)

    def totals(self, text: Packed, masking: Masking) -> Totals:
        parts, targets = [LossPart(name, 0, 0) for name in self._names], 0
        for index, part, chosen in self._dealt(text):
            own = part.totals(text.take(chosen), masking)
            parts[index] = LossPart(self._names[index], float(chosen.mean()), own.divisor)
            targets += own.targets
        return Totals(targets, targets, tuple(parts))

    def weighed(self, exercise: Exercise, totals: Totals) -> Exercise:
        return exercise._replace(weights=exercise.weights * totals.factors)
