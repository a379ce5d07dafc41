"""`paribus export`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.options import ModelArgument
from paribus.engine.messages import say


def export(
    model: ModelArgument, out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")]
) -> None:
    """Write a model as a Hugging Face BERT."""
    from paribus.engine.model.huggingface.write import write_huggingface
    from paribus.engine.sources import open_model

    source = open_model(model)
    write_huggingface(source, out)
    say(f"Wrote {out}.")
    if source.objective == "r2l":
        say(f"Transformers needs a right-to-left model's input flipped: {out / 'README.md'} shows how.")
