"""`python -m paribus.bench ops`."""

from dataclasses import asdict
from typing import Annotated

import typer

from paribus.bench.harness.bench_options import RESULTS, Out, Overrides, Recipe
from paribus.engine.cli.options import JsonOption


def ops(
    overrides: Overrides = None,
    recipe: Recipe = "bert-base",
    rounds: Annotated[
        int, typer.Option(metavar="N", min=1, help="Times that each op runs, in turn with the others.")
    ] = 9,
    out: Out = RESULTS,
    as_json: JsonOption = False,
) -> None:
    """Time each kernel, forward and backward, beside torch and the roofline."""
    from paribus.bench.harness.contenders import our_trainer
    from paribus.bench.harness.results import new_stem, new_table, publish
    from paribus.bench.harness.workload import Workload
    from paribus.bench.ops.cases import Cases
    from paribus.bench.ops.timing import mask_shares, measure
    from paribus.engine.device.memory import explain_out_of_memory

    workload, stem = Workload.parse(recipe, overrides or []), new_stem(out, "ops")
    with explain_out_of_memory(workload.micro_batch_size):
        backend = our_trainer(workload.updated({"model.layers": 1})).compute.ops  # one layer is enough to settle on it
        rows, flops, bandwidth = measure(list(Cases(workload, backend)), workload, rounds)

    table = new_table(["op", "direction"], ["ms", "torch ms", "our lead", "roofline ms", "% of roofline"])
    for row in rows:
        ours, theirs, roofline = (1000 * x for x in (row.seconds, row.torch_seconds, row.roofline_seconds))
        figures = f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.2f}×", f"{roofline:.3f}", f"{roofline / ours:.0%}"
        table.add_row(row.op, row.direction, *figures)
    shares = mask_shares(rows)
    table.caption = (
        f"The measured GEMM peak is {flops / 1e9:,.0f} GFLOP/s, and memory bandwidth {bandwidth / 1e9:,.0f} GB/s.\n"
        f"Causal attention takes {shares['causal']:.3f} of bidirectional's time, reverse {shares['reverse']:.3f}, "
        f"and a window of 64 {shares['window of 64']:.3f}."
    )
    content = {"rounds": rounds, "ceiling_flops": flops, "ceiling_bytes_per_s": bandwidth, "mask_shares": shares}
    publish(stem, workload, table, content | {"results": [asdict(row) for row in rows]}, as_json)
