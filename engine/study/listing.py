"""The table that `--dry-run` prints."""

from collections.abc import Sequence

from paribus.data.io.plurals import counted
from paribus.engine.core.display import Table, one_line, scaled
from paribus.engine.core.messages import say
from paribus.engine.device.hardware import device_name
from paribus.engine.device.world import World, pick_device
from paribus.engine.study.estimate import Cost, Estimator
from paribus.engine.study.evaluations import Finetuning, PairScoring, Unit
from paribus.engine.study.planning import Study
from paribus.engine.study.pricing import StatedGpu
from paribus.engine.watch.tidying import BYTES

REPORT = "report"

_SECONDS = {"s": 1, "min": 60, "h": 3600}


def listing(study: Study, units: Sequence[Unit], gpu: StatedGpu | None) -> Table:
    world = World(pick_device("cpu" if gpu else study.design.base.runtime.device))
    estimator, left = Estimator(study, world, gpu), Cost(0, 0, 0, 0)
    if not gpu:
        say("Timing a few steps of each kind of model.")
    table = Table(["unit", "state", "tokens", "FLOPs", "disk", "GPU-hours" if gpu else "time", ""], left=(0, 1, 6))
    for unit in units:
        cost, is_done = estimator.cost(unit), unit.is_done()
        left = left if is_done else left + cost
        state = "done" if is_done else "begun" if unit.path.exists() else "to do"
        table.add_row(unit.path.name, state, *_figures(cost, gpu), _description(study, unit))
    table.add_row(REPORT, *[""] * 5, "ensembles, zips and the report")
    table.add_row("not yet done", "", *_figures(left, gpu))
    basis = _assumption(study, gpu) if gpu else f"Times are estimates for one {device_name(world.device)}."
    table.caption = f"\nTokens are real ones, without padding. {basis}"
    return table


def _assumption(study: Study, gpu: StatedGpu) -> str:
    return (
        "GPU-hours are an estimate, and nothing was timed.\n"
        f"They assume that each {one_line(gpu.name)} runs at {100 * gpu.mfu:g}% of its peak of "
        f"{gpu.peak(study.design.base.train.precision):g} TFLOP/s. Small models and fine-tuning often reach less."
    )


def _description(study: Study, unit: Unit) -> str:
    after = f", after {' '.join(needed.path.name for needed in unit.needs)}" if unit.needs else ""
    if isinstance(unit, Finetuning):
        return f"{counted(len(unit.axes.trials()), 'run')} of {study.describe(unit)}{after}"
    if isinstance(unit, PairScoring):
        return f"{counted(len(unit.pairs), 'pair')} for {study.describe(unit)}{after}"
    if (sharing := study.sharing[unit]).leader:
        after += f", from step {sharing.steps:,} of {sharing.leader.path.name}"
    return study.describe(unit) + after


def _figures(cost: Cost, gpu: StatedGpu | None) -> tuple[str, str, str, str]:
    hours = cost.seconds / 3600
    time = (f"{hours:,.1f}" if hours >= 10 else f"{hours:.3g}") if gpu else scaled(cost.seconds, _SECONDS)
    return f"{cost.tokens:,.0f}", f"{cost.flops:.2e}", scaled(cost.disk, BYTES), time
