"""A system's score on one evaluation, with all that its intervals need."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paribus.engine.report.bootstrap import Floats
from paribus.engine.report.intervals import Gap, gap_of


@dataclass(frozen=True)
class Score:
    by_seed: list[float]  # of fine-tuning, or of pre-training if it has `replicates`
    best: float  # selected on dev
    addends: list[Floats]  # independent terms, as `gap_of` takes them
    constant: tuple[bool, ...] = (False,)  # for each run, whether it gave one answer throughout
    replicates: tuple[str, ...] = ()  # the pre-training seeds, if there are several

    @property
    def mean(self) -> float:
        return statistics.mean(self.by_seed)

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.by_seed) if len(self.by_seed) > 1 else None

    @property
    def pretraining_seeds(self) -> int:
        return len(self.replicates) or 1

    def less(self, other: "Score") -> Gap:
        """Systems with one pre-training seed start from the same weights and read the same data, so seeds pair up."""
        if self.replicates and self.replicates == other.replicates:
            gap = gap_of([self.addends[0] - other.addends[0]])
        else:
            gap = gap_of([*self._beside(other), *(-term for term in other._beside(self))])
        return replace(gap, difference=self.mean - other.mean)  # to the last bit

    def _beside(self, other: "Score") -> list[Floats]:
        """A lone pre-training seed is taken to vary as these do. That makes a mean's variance n + 1 times as large."""
        if not self.replicates or other.replicates:
            return self.addends
        return [term.mean(0) + (term - term.mean(0)) * (len(term) + 1) ** 0.5 for term in self.addends]


def mean_over_tasks(scores: Sequence[Score]) -> Score:
    """Seed by seed, where the tasks have the same number of them."""
    is_even = len({len(score.by_seed) for score in scores}) == 1
    columns = zip(*(score.by_seed if is_even else [score.mean] for score in scores), strict=True)
    addends = [term / len(scores) for score in scores for term in score.addends]
    best = statistics.mean(score.best for score in scores)
    return Score([statistics.mean(column) for column in columns], best, addends, _constant(scores))


def mean_over_replicates(by_seed: Mapping[str, Score]) -> Score:
    """The spread of the replicates' means holds the luck of fine-tuning too."""
    if len(scores := list(by_seed.values())) == 1:
        return scores[0]
    means = np.array([np.sum([term.mean(0) for term in score.addends], 0) for score in scores])
    best = statistics.mean(score.best for score in scores)
    return Score([score.mean for score in scores], best, [means], _constant(scores), tuple(by_seed))


def _constant(scores: Sequence[Score]) -> tuple[bool, ...]:
    return tuple(each for score in scores for each in score.constant)
