"""`paribus glue`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.exits import exit_if_stopped
from paribus.engine.cli.options import GlueOption, ModelsAndSettings, models_and_settings
from paribus.engine.core.messages import is_first_process, say
from paribus.engine.finetune.chosen_tasks import EIGHT, tasks_and_folder

_EIGHT = ",".join(EIGHT)


def glue(
    arguments: ModelsAndSettings,
    out: Annotated[Path, typer.Option(metavar="GRID", help="The folder to make, or the grid to go on with.")],
    data: GlueOption = None,
    tasks: Annotated[str, typer.Option(metavar="A,B", help="GLUE tasks' names, or tasks' YAML files.")] = _EIGHT,
) -> None:
    """Fine-tune over a grid on each task. Give optim.lr, train.batch_size and seed as lists for a smaller grid."""
    models, overrides = models_and_settings(arguments)
    found, folder = tasks_and_folder([name.strip() for name in tasks.split(",")], data)

    from paribus.engine.finetune.grid.axes import grid_settings
    from paribus.engine.finetune.grid.grid import Grid
    from paribus.engine.finetune.grid.search import search
    from paribus.engine.finetune.grid.summary import summarize

    status = search(models, found, folder, Grid(out), *grid_settings(overrides))
    if is_first_process():
        typer.echo(summarize(Grid(out)).table())
    if status == "stopped":
        say("Stopped. Run the same command to go on.")
    exit_if_stopped(status)
