"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run, a checkpoint, a Hugging Face BERT folder, or a Hub name.")
]
DataOption = Annotated[Path, typer.Option("--data", metavar="CORPUS", help="A folder made by `paribus prepare`.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
