"""The table that `--dry-run` prints."""

from collections.abc import Sequence

from paribus.data.io.plurals import counted
from paribus.engine.core.display import Table, scaled
from paribus.engine.core.messages import say
from paribus.engine.device.hardware import device_name
from paribus.engine.device.world import World, pick_device
from paribus.engine.study.estimate import Cost, Estimator
from paribus.engine.study.evaluations import Finetuning, PairScoring, Unit
from paribus.engine.study.planning import Study

REPORT = "report"

_BYTES = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_SECONDS = {"s": 1, "min": 60, "h": 3600}


def listing(study: Study, units: Sequence[Unit]) -> Table:
    world = World(pick_device(study.design.base.runtime.device))
    estimator, left = Estimator(study, world), Cost(0, 0, 0, 0)
    say("Timing a few steps of each kind of model.")
    table = Table(["unit", "state", "tokens", "FLOPs", "disk", "time", ""], left=(0, 1, 6))
    for unit in units:
        cost, is_done = estimator.cost(unit), unit.is_done()
        left = left if is_done else left + cost
        state = "done" if is_done else "begun" if unit.path.exists() else "to do"
        table.add_row(unit.path.name, state, *_figures(cost), _description(study, unit))
    table.add_row(REPORT, *[""] * 5, "ensembles, zips and the report")
    table.add_row("not yet done", "", *_figures(left))
    table.caption = f"\nTokens are real ones, without padding. Times are estimates for one {device_name(world.device)}."
    return table


def _description(study: Study, unit: Unit) -> str:
    after = f", after {' '.join(needed.path.name for needed in unit.needs)}" if unit.needs else ""
    if isinstance(unit, Finetuning):
        return f"{counted(len(unit.axes.trials()), 'run')} of {study.describe(unit)}{after}"
    if isinstance(unit, PairScoring):
        return f"{counted(len(unit.pairs), 'pair')} for {study.describe(unit)}{after}"
    if (sharing := study.sharing[unit]).leader:
        after += f", from step {sharing.steps:,} of {sharing.leader.path.name}"
    return study.describe(unit) + after


def _figures(cost: Cost) -> tuple[str, str, str, str]:
    return f"{cost.tokens:,.0f}", f"{cost.flops:.2e}", scaled(cost.disk, _BYTES), scaled(cost.seconds, _SECONDS)
