"""Which runs of a task count: the best on dev, and the seeds of the setting with the best mean."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from paribus.engine.finetune.grid.axes import Axes, Trial
from paribus.engine.finetune.grid.grid import Grid, GridRecord

BEST = "best"


@dataclass(frozen=True)
class Selection:
    """Names of runs. A run without a score is never chosen, and neither is a setting that has one."""

    best: str | None
    by_seed: dict[int, str]
    unfinished: int = 0


def seed_name(seed: int) -> str:
    return f"seed{seed}"


def finished_scores(grid: Grid, task: str, axes: Axes) -> dict[Trial, float | None]:
    return {trial: facts.score for trial in axes.trials() if (facts := grid.facts(task, trial.name))}


def leader(scores: Mapping[Trial, float | None], axes: Axes) -> Trial | None:
    """Of equals, the first in grid order, whichever finished first."""
    scored = {trial: score for trial in axes.trials() if (score := scores.get(trial)) is not None}
    return max(scored, key=scored.__getitem__, default=None)


def select(grid: Grid, record: GridRecord, task: str) -> Selection:
    axes = record.searches[0].axes
    if record.is_ensemble:
        names = {seed: seed_name(seed) for seed in axes.seeds if grid.facts(task, seed_name(seed))}
        return Selection(BEST, names) if grid.facts(task, BEST) else Selection(None, {}, unfinished=1)

    scores, means = finished_scores(grid, task, axes), {}
    for lr, batch_size in dict.fromkeys(trial[:2] for trial in axes.trials()):
        of_seeds = [score for seed in axes.seeds if (score := scores.get(Trial(lr, batch_size, seed))) is not None]
        if len(of_seeds) == len(axes.seeds):
            means[lr, batch_size] = statistics.mean(of_seeds)
    best, setting = leader(scores, axes), max(means, key=means.__getitem__, default=None)
    by_seed = {seed: Trial(*setting, seed).name for seed in axes.seeds} if setting else {}
    return Selection(best.name if best else None, by_seed, len(axes.trials()) - len(scores))
