"""A grid's dev scores, as `scores.json` and as a table."""

import statistics
from typing import Literal

from pydantic import BaseModel

from paribus.data.io.files import write_text
from paribus.data.io.plurals import counted
from paribus.data.tasks.catalog import GLUE
from paribus.engine.core.display import Table
from paribus.engine.finetune.chosen_tasks import EIGHT, average, averaged_tasks
from paribus.engine.finetune.grid.grid import Grid, GridRecord, TaskRecord
from paribus.engine.finetune.grid.selection import select

SCORES = "scores.json"


class TaskScores(BaseModel, frozen=True):
    metric: str
    mean: float | None  # over the seeds of the setting with the best mean
    deviation: float | None
    runs: list[str]
    best: float | None  # selected on dev, and so optimistic
    best_run: str | None
    unfinished: int


class Scores(BaseModel, frozen=True):
    format: Literal["paribus-scores"] = "paribus-scores"
    version: int = 1
    tasks: dict[str, TaskScores]
    average: float | None
    averaged: list[str]

    def table(self) -> str:
        table = Table(["task", "metric", "dev mean", "deviation", "best, selected on dev", ""], left=(0, 1, 5))
        for name, task in self.tasks.items():
            to_go = f"{counted(task.unfinished, 'run')} to go" if task.unfinished else ""
            table.add_row(name, task.metric, _text(task.mean), _text(task.deviation), _text(task.best), to_go)
        if self.averaged:
            table.add_row("average", "", _text(self.average), "", "", self._scope())
        return str(table)

    def _scope(self) -> str:
        if set(self.averaged) <= set(EIGHT):
            return f"of only {len(self.averaged)} of GLUE's 8 tasks" * (len(self.averaged) < len(EIGHT))
        return f"of {counted(len(self.averaged), 'task')}, and not GLUE's"


def summarize(grid: Grid) -> Scores:
    """Also writes them to the grid's folder."""
    with grid.lock():
        record, found = grid.require_record(), grid.tasks()
        tasks = {
            name: _task_scores(grid, record, found[name]) for name in dict.fromkeys([*GLUE, *found]) if name in found
        }
        means = {name: task.mean for name, task in tasks.items() if task.mean is not None}
        averaged = [name for name in averaged_tasks(tasks) if name in means]
        scores = Scores(tasks=tasks, average=average(means, averaged), averaged=averaged)
        write_text(grid.path / SCORES, scores.model_dump_json(indent=2) + "\n")
    return scores


def _task_scores(grid: Grid, record: GridRecord, task: TaskRecord) -> TaskScores:
    def score(name: str | None) -> float | None:
        return facts.score if name and (facts := grid.facts(task.name, name)) else None

    selection = select(grid, record, task.name)
    of_seeds = [value for name in selection.by_seed.values() if (value := score(name)) is not None]
    return TaskScores(
        metric=task.metric,
        mean=statistics.mean(of_seeds) if of_seeds else None,
        deviation=statistics.stdev(of_seeds) if len(of_seeds) > 1 else None,
        runs=list(selection.by_seed.values()),
        best=score(selection.best),
        best_run=selection.best,
        unfinished=selection.unfinished,
    )


def _text(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
