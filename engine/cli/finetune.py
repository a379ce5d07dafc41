"""`paribus finetune`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.exits import exit_if_stopped
from paribus.engine.cli.options import GlueOption, ModelsAndSettings, models_and_settings
from paribus.engine.finetune.chosen_tasks import tasks_and_folder


def finetune(
    arguments: ModelsAndSettings,
    task: Annotated[str, typer.Option("--task", metavar="TASK", help="A GLUE task's name, or a task's YAML file.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to make, or the run to resume.")],
    data: GlueOption = None,
) -> None:
    """Fine-tune on labels of texts or of words, or on scores, and score the result on its dev split."""
    models, overrides = models_and_settings(arguments)
    (found,), folder = tasks_and_folder([task], data)

    from paribus.engine.finetune.finetuning import finetune
    from paribus.engine.finetune.start import finetune_settings

    exit_if_stopped(finetune(models, found, folder, out, finetune_settings(overrides)))
