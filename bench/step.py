"""`python -m paribus.bench step`."""

from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Annotated

import typer
from rich import box
from rich.table import Column, Table

from paribus.bench.options import RESULTS, Data, Out, Overrides, Recipe, Warmup
from paribus.engine.cli.options import JsonOption
from paribus.engine.config import updated
from paribus.engine.errors import UserError

_HEADERS = "tokens/s", "quartiles", "peak MiB", "of ceiling", "paribus is"


def step(
    overrides: Overrides = None,
    recipe: Recipe = "bert-base",
    data: Data = None,
    peers: Annotated[str, typer.Option(help="Modes of Transformers to run, or none.")] = "stock,tuned,compiled",
    rounds: Annotated[int, typer.Option(min=1, help="Processes for each contender, taken in turn.")] = 2,
    warmup: Warmup = 3,
    steps: Annotated[int, typer.Option(min=2, help="Timed steps in each process.")] = 5,
    out: Out = RESULTS,
    as_json: JsonOption = False,
) -> None:
    """Time whole training steps beside Hugging Face Transformers: each objective, unless one is set."""
    from paribus.bench.comparison import compare
    from paribus.bench.contenders import OURS, PEERS
    from paribus.bench.results import new_stem, publish
    from paribus.bench.workload import Workload

    modes = [mode for mode in dict.fromkeys(peers.split(",")) if mode != "none"]
    if unknown := [mode for mode in modes if mode not in PEERS]:
        raise UserError(f"--peers has '{unknown[0]}'. Choose from {', '.join(PEERS)}, or none.")
    if modes and not find_spec("transformers"):
        raise UserError("The peers need the package `transformers`. Install it, or pass --peers none.")
    workload, stem = Workload.parse(recipe, overrides or [], data), new_stem(out, "step")
    is_chosen = any(override.startswith("objective") for override in overrides or [])

    table = Table(
        "objective", "contender", *(Column(header, justify="right") for header in _HEADERS), box=box.SIMPLE_HEAD
    )
    results = []
    for objective in [workload.settings.objective] if is_chosen else ["mlm", "l2r", "r2l"]:
        settings = updated(workload.settings, {"objective": objective})
        compared = compare(replace(workload, settings=settings), [OURS, *modes], rounds, warmup, steps)
        results += compared
        for result in compared:
            spread = "{:,.0f} to {:,.0f}".format(*result.quartiles)
            lead = "" if result.contender == OURS else f"{compared[0].tokens_per_s / result.tokens_per_s:.2f}×"
            figures = f"{result.tokens_per_s:,.0f}", spread, f"{result.peak_mib:,}", f"{result.ceiling_share:.0%}", lead
            table.add_row(objective, result.contender, *figures)
    table.caption = f"ceiling {results[0].ceiling_flops / 1e9:,.0f} GFLOP/s; sequences {results[0].fill:.0%} full"
    method = {"rounds": rounds, "warmup": warmup, "steps": steps}
    publish(stem, workload, table, {**method, "results": [asdict(result) for result in results]}, as_json)
