"""`paribus status`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.options import JsonOption


def status(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A run, a grid or a study.")],
    as_json: JsonOption = False,
) -> None:
    """Show how far a run, a grid or a study has come, whether it is still running, and why it failed."""
    from paribus.engine.watch.status_text import status_text
    from paribus.engine.watch.study_state import state_of

    work = state_of(folder)
    typer.echo(json.dumps(asdict(work)) if as_json else status_text(work))
