"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.data.glue.tasks import Task, find_task
from paribus.engine.errors import UserError

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run, a checkpoint, a Hugging Face BERT folder, or a Hub name.")
]
DataOption = Annotated[Path, typer.Option("--data", metavar="CORPUS", help="A folder made by `paribus prepare`.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
GlueOption = Annotated[
    Path | None,
    typer.Option("--data", metavar="GLUE", help="The folder of the tasks' folders. A YAML task needs none."),
]
ModelsAndSettings = Annotated[
    list[str],
    typer.Argument(
        metavar="MODEL [MODEL] [KEY=VALUE]...", help="One model, or two to train together; then settings, as in seed=1."
    ),
]


def models_and_settings(arguments: list[str]) -> tuple[list[str], list[str]]:
    overrides = [argument for argument in arguments if "=" in argument and not Path(argument).is_dir()]
    models = [argument for argument in arguments if argument not in overrides]
    if not 1 <= len(models) <= 2:
        raise UserError(f"Give one model or two, then KEY=VALUE settings. Found {len(models)}: {' '.join(models)}")
    return models, overrides


def tasks_and_folder(names: list[str], data: Path | None) -> tuple[list[Task], Path]:
    tasks = [find_task(name) for name in names]
    for task in tasks:
        if data is None and not task.files:
            raise UserError(f"{task.title} needs --data: the folder that holds GLUE's task folders.")
        if sum(other.name == task.name for other in tasks) > 1:
            raise UserError(f"Two of the tasks are named {task.name}. Give each once, under a name of its own.")
    return tasks, data or Path()
