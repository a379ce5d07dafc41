"""`paribus submit`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.core.messages import say


def submit(
    grid: Annotated[
        Path, typer.Argument(metavar="GRID", help="A folder made by `paribus glue` or `paribus ensemble`.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.zip", help="The file to write.")],
) -> None:
    """Write and check the zip for GLUE's leaderboard, from each task's best run on dev."""
    from paribus.engine.finetune.grid.grid import Grid
    from paribus.engine.finetune.grid.submission import submit

    submit(Grid(grid), out)
    say(f"Wrote {out}.")
