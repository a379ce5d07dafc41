"""A study's results, with the pre-training seeds of each system taken together."""

import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.report.cost import Extent, Ledger
from paribus.engine.report.score import Score, mean_over_replicates
from paribus.engine.report.standings import AVERAGE, Standing, standings_of, tasks_of_average
from paribus.engine.study.design import SystemDesign
from paribus.engine.study.evaluation_plan import System
from paribus.engine.study.planning import Study

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Pooled:
    """A row of a table."""

    row: SystemDesign
    replicates: dict[str, Standing]  # by seed
    scores: dict[str, Score]
    extent: Extent  # the mean over the replicates that have come so far
    milestones: dict[float, "Pooled"]

    @property
    def system(self) -> System:
        """That of its first seed."""
        return next(iter(self.replicates.values())).system


class Results:
    def __init__(self, study: Study) -> None:
        self.study, self.ledger, self._standings = study, Ledger(study), standings_of(study)
        self.outcomes = [self._standings[system] for system in study.systems]  # a seed each
        self.averaged = tasks_of_average(study)
        seeds = grouped(study.systems, lambda system: _names(system.row.without(study.design.seeds)))
        self.rows = [self._pooled(systems) for systems in seeds.values()]

    def _pooled(self, systems: Sequence[System]) -> Pooled:
        seeds = self.study.design.seeds
        # A reference, or a system that sets its own seed, is the same in every replicate.
        distinct = [same[0] for same in grouped(systems, lambda system: tuple(system.snapshots)).values()]
        replicates = {system.row.at(seeds): self._standings[system] for system in distinct}
        found = ((key, seed, score) for seed, each in replicates.items() for key, score in each.scores.items())
        by_key = grouped((item for item in found if item[0] in self.titles), lambda item: item[0])
        scores = {key: mean_over_replicates({seed: x for _, seed, x in items}) for key, items in by_key.items()}
        extents = zip(*map(self.ledger.extent_of, distinct), strict=True)
        extent = Extent(
            *(statistics.mean(own) if (own := [x for x in xs if x is not None]) else None for xs in extents)
        )
        earlier = {
            at: self._pooled([system.milestones[at] for system in systems if at in system.milestones])
            for at in systems[0].milestones
        }
        return Pooled(systems[0].row.without(seeds), replicates, scores, extent, earlier)

    def tables(self) -> dict[str, list[Pooled]]:
        return grouped(self.rows, lambda each: each.row.condition)

    @property
    def is_glue(self) -> bool:
        return set(self.averaged) == set(EIGHT)

    @property
    def titles(self) -> Mapping[str, str]:
        """Of the tables' columns, by the key of their scores. One task has no average beside it."""
        return {key: title for key, title in self.all_titles.items() if key != AVERAGE or len(self.study.tasks) > 1}

    @property
    def all_titles(self) -> Mapping[str, str]:
        titles = {task.name: task.title for task in self.study.tasks}
        if titles:
            titles[AVERAGE] = "Average" if self.is_glue else f"Average of {len(self.averaged)}"
        return titles | {pairs.name: pairs.name for pairs in self.study.pairs}

    def key_in_files(self, key: str) -> str:
        return self.all_titles[key].lower() if key == AVERAGE else key


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _names(row: SystemDesign) -> tuple[str, str]:
    return row.condition, row.system
