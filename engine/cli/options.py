"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.core.exceptions import UserError

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run, a checkpoint, a Hugging Face folder, or a Hub name.")
]
DataOption = Annotated[Path, typer.Option("--data", metavar="CORPUS", help="A folder made by `paribus prepare`.")]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE.py", help="A file of your own objectives, which is run. Repeat it for more."
    ),
]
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
