"""Arguments that the benchmarks share."""

from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, as in train.batch_size=8 train.precision=fp32."),
]
Recipe = Annotated[str, typer.Option(metavar="NAME|PATH", help="The model: a recipe's name or file.")]
Data = Annotated[
    Path | None,
    typer.Option(metavar="CORPUS|GLUE", help="Take real batches, not random ones: a corpus, or with --task GLUE."),
]
TaskName = Annotated[str | None, typer.Option("--task", metavar="TASK", help="Fine-tune on this task, as in mrpc.")]
Out = Annotated[Path, typer.Option(metavar="FOLDER", help="Where the results go. Earlier ones stay.")]
Warmup = Annotated[int, typer.Option(metavar="N", min=0, help="Steps before the timed ones.")]
Rounds = Annotated[int, typer.Option(metavar="N", min=1, help="Processes for each row of the table, taken in turn.")]
Steps = Annotated[int, typer.Option(metavar="N", min=2, help="Timed steps in each process.")]
Apart = Annotated[
    bool, typer.Option("--apart", help="Keep one contender alive at a time, as on a GPU: less memory, more noise.")
]

RESULTS = Path("runs/bench")


def sets_objective(overrides: list[str] | None) -> bool:
    return any(override.startswith("objective") for override in overrides or [])
