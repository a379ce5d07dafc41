"""`paribus export`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.options import ModelArgument
from paribus.engine.core.messages import say


def export(
    model: ModelArgument, out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")]
) -> None:
    """Write a model for Hugging Face Transformers."""
    from paribus.engine.model.huggingface.model_card import needs_its_snippet
    from paribus.engine.model.huggingface.write import write_huggingface
    from paribus.engine.runs.sources import open_members

    members = open_members(model)
    write_huggingface(members, out)
    say(f"Wrote {out}.")
    if any(map(needs_its_snippet, members)):
        say(f"In Transformers the usual call gives nonsense for this model. {out / 'README.md'} has the right one.")
