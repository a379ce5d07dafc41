"""Which tasks a command takes, and their average."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.tasks.catalog import GLUE, Task, find_task
from paribus.data.tasks.template import describe_table
from paribus.engine.core.exceptions import UserError

EIGHT = [name for name in GLUE if name != "wnli"]  # the tasks that the paper averages


def averaged_tasks(names: Collection[str]) -> list[str]:
    """Those that an average is over: GLUE's eight if they are all there, and otherwise all but WNLI."""
    if set(EIGHT) <= set(names):
        return [name for name in names if name in EIGHT]
    return [name for name in names if name != "wnli"]


def average(scores: Mapping[str, float], tasks: Collection[str]) -> float | None:
    """Each task counts the same. None unless they all have a score."""
    return statistics.mean(scores[task] for task in tasks) if tasks and set(tasks) <= set(scores) else None


def tasks_and_folder(names: Sequence[str], folder: Path | None, option: str = "--data") -> tuple[list[Task], Path]:
    tasks = [_task(name) for name in names]
    for task in tasks:
        if folder is None and not task.files:
            raise UserError(f"{task.title} needs {option}: the folder that holds GLUE's task folders.")
        if sum(other.name == task.name for other in tasks) > 1:
            raise UserError(f"Two of the tasks are named {task.name}. Give each once, under a name of its own.")
    return tasks, folder or Path()


def _task(name: str) -> Task:
    try:
        return find_task(name)
    except DataError as error:
        raise DataError(describe_table(Path(name).expanduser()) or str(error)) from None
