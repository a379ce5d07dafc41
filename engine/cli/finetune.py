"""`paribus finetune`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.exits import exit_if_stopped
from paribus.engine.errors import UserError


def finetune(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL [MODEL] [KEY=VALUE]...",
            help="One model, or two to train together; then settings, as in optim.lr=3e-5.",
        ),
    ],
    task: Annotated[str, typer.Option("--task", metavar="TASK", help="A GLUE task's name, or a task's YAML file.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to make, or the run to resume.")],
    data: Annotated[
        Path | None, typer.Option(metavar="GLUE", help="The folder of the tasks' folders. A YAML task needs none.")
    ] = None,
) -> None:
    """Fine-tune on a classification or regression task, and score the result on its dev split."""
    from paribus.data.glue.tasks import find_task

    overrides = [argument for argument in arguments if "=" in argument and not Path(argument).is_dir()]
    models = [argument for argument in arguments if argument not in overrides]
    if not 1 <= len(models) <= 2:
        raise UserError(f"Give one model or two, then KEY=VALUE settings. Found {len(models)}: {' '.join(models)}")
    found = find_task(task)
    if data is None and not found.files:
        raise UserError(f"{found.title} needs --data: the folder that holds GLUE's task folders.")

    from paribus.engine.glue.finetune import finetune, finetune_settings

    exit_if_stopped(finetune(models, found, data or Path(), out, finetune_settings(overrides)))
