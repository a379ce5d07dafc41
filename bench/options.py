"""Arguments that the benchmarks share."""

from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, as in train.batch_size=8 train.precision=fp32."),
]
Recipe = Annotated[str, typer.Option(help="The model: a recipe's name or file.")]
Data = Annotated[
    Path | None, typer.Option(metavar="CORPUS", help="Take real, partly filled batches, not full random ones.")
]
Out = Annotated[Path, typer.Option(metavar="FOLDER", help="Where the results go. Earlier ones stay.")]
Warmup = Annotated[int, typer.Option(min=0, help="Steps before the timed ones.")]

RESULTS = Path("runs/bench")
