"""`python -m paribus.bench step`."""

from dataclasses import asdict, replace
from typing import Annotated

import typer

from paribus.bench.harness.bench_options import (
    RESULTS,
    Apart,
    Data,
    Out,
    Overrides,
    Recipe,
    Rounds,
    Steps,
    TaskName,
    Warmup,
    sets_objective,
)
from paribus.engine.cli.options import JsonOption, PluginOption
from paribus.engine.core.exceptions import UserError


def step(
    overrides: Overrides = None,
    recipe: Recipe = "bert-base",
    data: Data = None,
    task: TaskName = None,
    peers: Annotated[
        str, typer.Option(metavar="A,B", help="Modes of Transformers to run, or none.")
    ] = "stock,tuned,compiled",
    rounds: Rounds = 2,
    warmup: Warmup = 3,
    steps: Steps = 5,
    apart: Apart = False,
    out: Out = RESULTS,
    as_json: JsonOption = False,
    plugins: PluginOption = None,
) -> None:
    """Time whole steps beside Hugging Face Transformers: mlm, l2r and r2l, unless an objective or task is set."""
    from paribus.bench.harness.comparison import HEADERS, Method, compare
    from paribus.bench.harness.contenders import OURS
    from paribus.bench.harness.peer import MODES, require_transformers
    from paribus.bench.harness.results import new_stem, new_table, publish
    from paribus.bench.harness.worker import Entrant
    from paribus.bench.harness.workload import Workload
    from paribus.data.loader.plugins import load_plugins

    modes = [mode for mode in dict.fromkeys(peers.split(",")) if mode != "none"]
    if unknown := [mode for mode in modes if mode not in MODES]:
        raise UserError(f"--peers has '{unknown[0]}'. Choose from {', '.join(MODES)}, or none.")
    if modes:
        require_transformers(", or pass --peers none")
    load_plugins(plugins or [])
    workload = replace(Workload.parse(recipe, overrides or [], data, task), plugins=tuple(plugins or ()))
    stem = new_stem(out, "step")
    method = Method.suited_to(workload, rounds, warmup, steps, apart)
    is_chosen = task or sets_objective(overrides)

    results = []
    # The peer's work is the same for both directions, so it runs once beside the two.
    for objectives in [[workload.settings.objective]] if is_chosen else [["mlm"], ["l2r", "r2l"]]:
        ours = [Entrant(OURS, workload.updated({"objective": objective})) for objective in objectives]
        results += compare(ours, [Entrant(mode, ours[0].workload) for mode in modes], method)

    table = new_table(["objective", "contender"], [*HEADERS, "our lead"])
    for result in results:
        leads = ", ".join(f"{lead:.2f}×" for lead in result.leads)
        table.add_row(result.objective, result.contender, *result.cells(), leads)
    peak, fill = results[0].ceiling_flops, results[0].fill
    table.caption = f"The measured GEMM peak is {peak / 1e9:,.0f} GFLOP/s. Sequences are {fill:.0%} full."
    publish(stem, workload, table, {**asdict(method), "results": [asdict(result) for result in results]}, as_json)
