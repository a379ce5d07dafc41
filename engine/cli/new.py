"""`paribus new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from paribus import configs
from paribus.engine.core.exceptions import UserError

_COMMANDS = {"study": "paribus study {} --out {}", "recipe": "paribus pretrain {} --data CORPUS --out {}"}


def new(
    kind: Annotated[str, typer.Argument(metavar="[study|recipe]", help="What to write. A study by default.")] = "study",
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A new file. By default study.yaml or recipe.yaml.")
    ] = None,
) -> None:
    """Write a commented study or recipe to start from. The study runs as it is, and the recipe needs a corpus."""
    if file is None and kind.lower().endswith((".yaml", ".yml")):
        kind, file = "recipe" if Path(kind).stem.lower() == "recipe" else "study", Path(kind)
    if (kind := kind.lower()) not in _COMMANDS:
        raise UserError(f"'{kind}' is neither study nor recipe. Write, for example: paribus new study mine.yaml")
    file = file or Path(f"{kind}.yaml")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("xb") as out:
            out.write((Path(configs.__file__).parent / "starters" / f"{kind}.yaml").read_bytes())
    except FileExistsError:
        raise UserError(f"{file} exists. Give another name, as in: paribus new {kind} mine.yaml") from None
    command = _COMMANDS[kind].format(*map(shlex.quote, (str(file), f"runs/{file.stem}")))
    typer.echo(f"Wrote {file}. To run it:\n  {command}")
