"""`paribus compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.exits import FAILED
from paribus.engine.cli.options import JsonOption
from paribus.engine.core.exceptions import UserError


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="Runs, checkpoints or grids.")],
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="What is meant to differ. Repeat it, or use commas.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List every factor in which runs differ. Exits with 1 if one is neither declared nor follows from those."""
    if len(runs) < 2:
        raise UserError("Give two or more runs to compare.")

    from paribus.engine.audit.factors import factors_at
    from paribus.engine.audit.verdicts import audit, check_declared

    factors = {str(run): factors_at(run) for run in runs}
    keys = [key.strip() for keys in vary or [] for key in keys.split(",")]
    check_declared(keys, list(factors.values()))
    found = audit(factors, keys)
    typer.echo(json.dumps({"fair": not found.confounds, **asdict(found)}) if as_json else found.describe())
    if found.confounds:
        raise typer.Exit(FAILED)
