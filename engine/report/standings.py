"""What a study has found so far. A grid counts once all its runs are in, so that no cell rests on less tuning."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from paribus.data.tasks.catalog import Task
from paribus.engine.finetune.chosen_tasks import averaged_tasks
from paribus.engine.finetune.grid.ensembling import ensemble
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.selection import select
from paribus.engine.finetune.grid.summary import summarize
from paribus.engine.report.bootstrap import Floats, resampled_means
from paribus.engine.report.intervals import margin
from paribus.engine.study.design import SystemDesign
from paribus.engine.study.planning import Study, System, unit_path
from paribus.engine.study.units import Finetuning

AVERAGE = "/average"  # a key that no task can have


@dataclass(frozen=True)
class Score:
    by_seed: list[float]
    best: float  # selected on dev
    resamples: Floats
    addends: list[list[float]]  # by seed, for each mean that adds up to this one

    @property
    def mean(self) -> float:
        return statistics.mean(self.by_seed)

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.by_seed) if len(self.by_seed) > 1 else None


@dataclass(frozen=True)
class Standing:
    system: System
    grids: dict[str, Grid]  # the finished ones, by task
    scores: dict[str, Score]  # by task, with the average once all its tasks are there

    @property
    def row(self) -> SystemDesign:
        return self.system.row


@dataclass(frozen=True)
class Gap:
    """The first system's mean less the second's."""

    difference: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Results:
    study: Study
    outcomes: list[Standing]
    averaged: list[str]  # the tasks of the average

    def tables(self) -> dict[str, list[Standing]]:
        conditions = dict.fromkeys(outcome.row.condition for outcome in self.outcomes)
        return {name: [each for each in self.outcomes if each.row.condition == name] for name in conditions}

    def pairs(self) -> Iterator[tuple[Standing, Standing, dict[str, Gap]]]:
        """The systems of each table, and then each system against its own first appearance."""
        pairs = [pair for table in self.tables().values() for pair in combinations(table, 2)]
        firsts = {outcome.row.system: outcome for outcome in reversed(self.outcomes)}
        pairs += [(firsts[each.row.system], each) for each in self.outcomes if firsts[each.row.system] is not each]
        for first, second in pairs:
            shared = [(task, own, second.scores[task]) for task, own in first.scores.items() if task in second.scores]
            if shared:
                yield first, second, {task: _gap(own, other) for task, own, other in shared}


def _gap(first: Score, second: Score) -> Gap:
    difference = first.mean - second.mean
    half = margin(first.resamples - second.resamples, [*first.addends, *second.addends])
    return Gap(difference, difference - half, difference + half)


def collect(study: Study) -> Results:
    """Also makes the ensembles."""
    outcomes = [
        Standing(system, {task: grid for task, parts in system.grids.items() if (grid := _grid(study, parts))}, {})
        for system in study.systems
    ]
    for task in study.tasks:
        _add_scores(task, outcomes)
    averaged = averaged_tasks([task.name for task in study.tasks]) or ["wnli"]  # the tables always have that column
    for outcome in outcomes:
        if set(averaged) <= set(outcome.scores):
            outcome.scores[AVERAGE] = _average([outcome.scores[task] for task in averaged])
    return Results(study, outcomes, averaged)


def _grid(study: Study, parts: Sequence[Finetuning]) -> Grid | None:
    if not all(part.has_all_runs() for part in parts):
        return None
    members, task = [Grid(part.path) for part in parts], parts[0].splits.task.name
    if len(members) == 1:
        return members[0]
    for member in members:
        if not select(member, member.require_record(), task).best:
            return member  # it has no score, and so the ensemble has none
    combined = Grid(unit_path(study.folder, ("ensemble", task), [part.path.name for part in parts]))
    ensemble(members, combined)
    return combined


def _add_scores(task: Task, outcomes: Sequence[Standing]) -> None:
    finished = [(outcome, outcome.grids[task.name]) for outcome in outcomes if task.name in outcome.grids]
    summaries = [(outcome, grid, summarize(grid).tasks[task.name]) for outcome, grid in finished]
    scored = [(outcome, grid, summary) for outcome, grid, summary in summaries if summary.mean is not None]
    if not scored:
        return
    runs = [[grid.result(task.name, run) for run in summary.runs] for _, grid, summary in scored]
    runs = [[run for run in own if run.facts.score is not None] for own in runs]
    record = scored[0][1].tasks()[task.name]
    resamples = resampled_means(record, [[run.predictions["dev"] for run in own] for own in runs])
    for (outcome, _, summary), own, resampled in zip(scored, runs, resamples, strict=True):
        by_seed = [run.facts.score or 0.0 for run in own]
        outcome.scores[task.name] = Score(by_seed, summary.best or 0.0, resampled, [by_seed])


def _average(scores: Sequence[Score]) -> Score:
    """Seed by seed, where the tasks have the same number of them."""
    is_even = len({len(score.by_seed) for score in scores}) == 1
    columns = zip(*(score.by_seed if is_even else [score.mean] for score in scores), strict=True)
    best, resamples = statistics.mean(score.best for score in scores), np.mean([s.resamples for s in scores], 0)
    addends = [[value / len(scores) for value in score.by_seed] for score in scores]
    return Score([statistics.mean(column) for column in columns], best, resamples, addends)
