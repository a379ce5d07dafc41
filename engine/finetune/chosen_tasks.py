from collections.abc import Sequence
from pathlib import Path

from paribus.data.tasks.catalog import GLUE, Task, find_task
from paribus.engine.core.exceptions import UserError

EIGHT = [name for name in GLUE if name != "wnli"]  # the tasks that the paper averages


def tasks_and_folder(names: Sequence[str], folder: Path | None, option: str = "--data") -> tuple[list[Task], Path]:
    tasks = [find_task(name) for name in names]
    for task in tasks:
        if folder is None and not task.files:
            raise UserError(f"{task.title} needs {option}: the folder that holds GLUE's task folders.")
        if sum(other.name == task.name for other in tasks) > 1:
            raise UserError(f"Two of the tasks are named {task.name}. Give each once, under a name of its own.")
    return tasks, folder or Path()
