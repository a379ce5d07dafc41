"""`paribus fit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.options import JsonOption
from paribus.engine.core.display import one_line
from paribus.engine.core.exceptions import UserError


def fit(
    path: Annotated[
        Path, typer.Argument(metavar="STUDY|POINTS.csv", help="A study, or a table of parameters, tokens and loss.")
    ],
    budgets: Annotated[
        list[float] | None,
        typer.Option(
            "--budget",
            metavar="FLOPS",
            help="Give the best size for it, as in 1e21. Repeat it for more. The default is 1, 10 and 100 times the "
            "largest run.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a scaling law for each system, test it on the largest run, and give the best size for a budget."""
    from paribus.engine.laws.fitting import Undetermined, fit_laws
    from paribus.engine.laws.law_output import law_tables, laws_json
    from paribus.engine.laws.points_file import RANGE, read_points

    budgets = budgets or []
    for flops in budgets:
        if not RANGE[0] <= flops <= RANGE[1]:
            raise UserError(f"--budget is {flops:g}. Give FLOPs from {RANGE[0]:g} to {RANGE[1]:g}, such as 1e21.")
    fits = fit_laws(read_points(path))
    if all(isinstance(each, Undetermined) for each in fits.values()):
        reasons = (f"{one_line(name)}: {reason}" if name else str(reason) for name, reason in fits.items())
        raise UserError("\n".join([f"{path} cannot determine a law.", *reasons]))
    typer.echo(json.dumps(laws_json(fits, budgets)) if as_json else "\n\n".join(map(str, law_tables(fits, budgets))))
