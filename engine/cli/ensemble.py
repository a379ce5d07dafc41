"""`paribus ensemble`."""

from pathlib import Path
from typing import Annotated

import typer


def ensemble(
    members: Annotated[list[Path], typer.Argument(metavar="GRID GRID...", help="Folders made by `paribus glue`.")],
    out: Annotated[Path, typer.Option(metavar="GRID", help="The folder to make.")],
) -> None:
    """Average the stored predictions of several grids, with no training."""
    from paribus.engine.finetune.grid.ensembling import ensemble
    from paribus.engine.finetune.grid.grid import Grid
    from paribus.engine.finetune.grid.summary import summarize

    ensemble([Grid(member) for member in members], Grid(out))
    typer.echo(summarize(Grid(out)).table())
