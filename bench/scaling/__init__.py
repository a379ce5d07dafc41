"""`python -m paribus.bench scaling`."""

from dataclasses import asdict

from paribus.bench.harness.bench_options import RESULTS, Apart, Data, Out, Overrides, Recipe, Rounds, Steps, Warmup
from paribus.engine.cli.options import JsonOption


def scaling(
    overrides: Overrides = None,
    recipe: Recipe = "bert-base",
    data: Data = None,
    rounds: Rounds = 1,
    warmup: Warmup = 2,
    steps: Steps = 4,
    apart: Apart = False,
    out: Out = RESULTS,
    as_json: JsonOption = False,
) -> None:
    """Time training steps at other batches, lengths and numbers of ranks than the given ones."""
    from paribus.bench.harness.comparison import HEADERS, Method, compare
    from paribus.bench.harness.results import new_stem, new_table, publish
    from paribus.bench.harness.workload import Workload
    from paribus.bench.scaling.sweep import most_ranks, variations

    workload, stem = Workload.parse(recipe, overrides or [], data), new_stem(out, "scaling")
    method = Method.suited_to(workload, rounds, warmup, steps, apart)
    first, *others = variations(workload, most_ranks(workload, beside_one=not method.apart))
    results = compare([first], others, method)

    table = new_table([], ["ranks", "batch", "length", *HEADERS, "speed over the first"])
    for result in results:
        sizes = map(str, (result.ranks, result.batch_size, result.seq_len))
        table.add_row(*sizes, *result.cells(), "".join(f"{1 / lead:.2f}×" for lead in result.leads))
    publish(stem, workload, table, {**asdict(method), "results": [asdict(result) for result in results]}, as_json)
