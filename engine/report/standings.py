"""What each system has scored so far. A grid counts once all its runs are in, so that no cell rests on less tuning."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from paribus.data.tasks.catalog import Task
from paribus.data.tasks.minimal_pairs import MinimalPairs, credit
from paribus.engine.finetune.chosen_tasks import averaged_tasks
from paribus.engine.finetune.grid.axes import Trial
from paribus.engine.finetune.grid.ensembling import ensemble
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.selection import select
from paribus.engine.finetune.grid.summary import summarize
from paribus.engine.finetune.scores import is_constant
from paribus.engine.report.bootstrap import RESAMPLES, Floats, resampled_means
from paribus.engine.report.score import Score, mean_over_tasks
from paribus.engine.study.design import SystemDesign
from paribus.engine.study.evaluation_plan import System
from paribus.engine.study.evaluations import Finetuning
from paribus.engine.study.naming import ensemble_path
from paribus.engine.study.planning import Study

AVERAGE = "/average"  # a key that no task can have


@dataclass(frozen=True, eq=False)
class Standing:
    system: System
    grids: dict[str, Grid]  # the finished ones, by task
    margins: dict[str, Floats]  # by set of minimal pairs; the mean over the system's models
    scores: dict[str, Score] = field(default_factory=dict)  # with the average, once all its tasks are there
    winners: dict[str, Trial] = field(default_factory=dict)  # by task, a run of the setting with the best mean

    @property
    def row(self) -> SystemDesign:
        return self.system.row


def tasks_of_average(study: Study) -> list[str]:
    names = [task.name for task in study.tasks]
    return averaged_tasks(names) or names  # WNLI counts if it is alone


def standings_of(study: Study) -> dict[System, Standing]:
    """Of the systems and their milestones. Also makes the ensembles."""
    systems = [each for system in study.systems for each in (system, *system.milestones.values())]
    standings = [_standing(study, system) for system in systems]
    for task in study.tasks:
        _add_task(task, standings)
    averaged = tasks_of_average(study)
    for standing in standings:
        if averaged and set(averaged) <= set(standing.scores):
            standing.scores[AVERAGE] = mean_over_tasks([standing.scores[task] for task in averaged])
    for pairs in study.pairs:
        _add_pairs(pairs, [standing for standing in standings if pairs.name in standing.margins])
    return dict(zip(systems, standings, strict=True))


def _standing(study: Study, system: System) -> Standing:
    grids = {task: grid for task, parts in system.grids.items() if (grid := _grid(study, parts))}
    scored = {name: units for name, units in system.pairs.items() if all(unit.is_done() for unit in units)}
    return Standing(system, grids, {name: np.mean([u.margins() for u in units], 0) for name, units in scored.items()})


def _grid(study: Study, parts: Sequence[Finetuning]) -> Grid | None:
    if not all(part.has_all_runs() for part in parts):
        return None
    members, task = [Grid(part.path) for part in parts], parts[0].splits.task.name
    if len(members) == 1:
        return members[0]
    for member in members:
        if not select(member, member.require_record(), task).best:
            return member  # it has no score, and so the ensemble has none
    combined = Grid(ensemble_path(study.folder, task, [part.path for part in parts]))
    ensemble(members, combined)
    return combined


def _add_task(task: Task, standings: Iterable[Standing]) -> None:
    finished = [(standing, standing.grids[task.name]) for standing in standings if task.name in standing.grids]
    summaries = [(standing, grid, summarize(grid).tasks[task.name]) for standing, grid in finished]
    scored = [(standing, grid, summary) for standing, grid, summary in summaries if summary.mean is not None]
    if not scored:
        return
    runs = [[grid.result(task.name, run) for run in summary.runs] for _, grid, summary in scored]
    runs = [[run for run in own if run.facts.score is not None] for own in runs]
    record = scored[0][1].tasks()[task.name]
    resamples = iter(resampled_means(record, [[run.predictions["dev"]] for own in runs for run in own]))
    for (standing, _, summary), own in zip(scored, runs, strict=True):
        by_seed = [run.facts.score or 0.0 for run in own]
        term = np.column_stack([by_seed, [next(resamples) for _ in own]])
        constant = tuple(is_constant(run.predictions["dev"]) for run in own)
        standing.scores[task.name] = Score(by_seed, summary.best or 0.0, [term], constant)
        if trial := own[0].facts.trial:
            standing.winners[task.name] = trial


def _add_pairs(pairs: MinimalPairs, standings: Sequence[Standing]) -> None:
    """Pairs are resampled within each file, since the accuracy is the mean over files."""
    if not standings:
        return
    credits = 100 * credit([standing.margins[pairs.name] for standing in standings])
    rng, groups = np.random.default_rng(zlib.crc32(pairs.name.encode())), np.unique(pairs.groups)
    resamples = np.zeros((len(standings), RESAMPLES))
    for own in (credits[:, pairs.groups == group] for group in groups):
        for block in np.array_split(np.arange(RESAMPLES), min(RESAMPLES, 1 + own.shape[1] // 1000)):
            size = own.shape[1]
            resamples[:, block] += own @ rng.multinomial(size, np.full(size, 1 / size), len(block)).T / size
    for standing, resampled in zip(standings, resamples / len(groups), strict=True):
        accuracy = pairs.accuracy(standing.margins[pairs.name])
        standing.scores[pairs.name] = Score([accuracy], accuracy, [np.array([[accuracy, *resampled]])])
