"""`python -m paribus.bench count`."""

from paribus.bench.harness.bench_options import RESULTS, Out, Overrides, Recipe, sets_objective
from paribus.engine.cli.options import JsonOption


def count(
    overrides: Overrides = None, recipe: Recipe = "bert-base", out: Out = RESULTS, as_json: JsonOption = False
) -> None:
    """Count the launches and bytes of a GPU step beside stock Transformers, and time its Python, with no GPU."""
    from paribus.bench.count.counted_steps import count_ours, count_stock, counted_workload
    from paribus.bench.count.host import host_seconds
    from paribus.bench.harness.peer import require_transformers
    from paribus.bench.harness.results import new_stem, new_table, publish

    require_transformers()
    workload, stem = counted_workload(recipe, overrides or []), new_stem(out, "count")
    figures = ["launches", "stock's", "% of stock", "GB", "stock's", "% of stock", "waits", "Python ms"]
    table, results = new_table(["objective"], figures), []
    for objective in [workload.settings.objective] if sets_objective(overrides) else ["mlm", "l2r", "r2l"]:
        each = workload.updated({"objective": objective})
        ours, stock, python = count_ours(each), count_stock(each), host_seconds(each)
        launches, moved = (ours.launches.total(), stock.launches.total()), (ours.bytes.total(), stock.bytes.total())
        table.add_row(
            *(objective, *(f"{number:,}" for number in launches), f"{launches[0] / launches[1]:.0%}"),
            *(*(f"{number / 1e9:.1f}" for number in moved), f"{moved[0] / moved[1]:.0%}", str(ours.waits)),
            f"{1000 * python:.1f}",
        )
        for name, tally, timed in [("paribus", ours, {"python_seconds": python}), ("stock", stock, {})]:
            counts = {"launches": tally.launches, "bytes": tally.bytes, "waits": tally.waits}
            results.append({"objective": objective, "contender": name, **counts, **timed})
    table.caption = "Not GPU speeds. The bytes are moved outside GEMMs, and Python queues an eager step."
    publish(stem, workload, table, {"results": results}, as_json)
