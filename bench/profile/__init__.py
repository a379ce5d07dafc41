"""`python -m paribus.bench profile`."""

from dataclasses import asdict
from typing import Annotated

import typer

from paribus.bench.harness.bench_options import RESULTS, Data, Out, Overrides, Recipe, TaskName, Warmup
from paribus.engine.cli.options import JsonOption
from paribus.engine.core.messages import say


def profile(
    overrides: Overrides = None,
    recipe: Recipe = "bert-base",
    data: Data = None,
    task: TaskName = None,
    warmup: Warmup = 3,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="Steps to profile.")] = 3,
    trace: Annotated[bool, typer.Option(help="Write a Chrome trace. Turn it off under Nsight.")] = True,
    out: Out = RESULTS,
    as_json: JsonOption = False,
) -> None:
    """Show where the time of a training step goes."""
    from paribus.bench.harness.contenders import our_trainer
    from paribus.bench.harness.results import new_stem, publish
    from paribus.bench.harness.workload import Workload
    from paribus.engine.device.memory import explain_out_of_memory
    from paribus.engine.train import profiling

    workload, stem = Workload.parse(recipe, overrides or [], data, task), new_stem(out, "profile")
    trainer, batches, lr = our_trainer(workload), workload.steps(warmup + steps), workload.settings.optim.lr
    with explain_out_of_memory(workload.micro_batch_size):
        for batch in batches[:warmup]:
            trainer.step(batch, lr)
    trace_path = stem.with_suffix(".trace.json") if trace else None
    with profiling.profile(trainer, trace_path) as rows:
        for batch in batches[warmup:]:
            trainer.step(batch, lr)

    content = {"steps": steps, "regions": [asdict(row) for row in rows]}
    publish(stem, workload, profiling.table(rows, steps), content, as_json)
    if trace_path:
        say(f"Wrote {trace_path}, which ui.perfetto.dev opens")
