"""The table that `--dry-run` prints."""

from collections.abc import Sequence

from paribus.engine.core.messages import say
from paribus.engine.device.hardware import device_name
from paribus.engine.device.world import World, pick_device
from paribus.engine.study.estimate import Cost, Estimator
from paribus.engine.study.planning import Study
from paribus.engine.study.units import Finetuning, Unit

REPORT = "report"


def listing(study: Study, units: Sequence[Unit]) -> str:
    world = World(pick_device(study.design.base.runtime.device))
    estimator, left = Estimator(study, world), Cost(0, 0, 0, 0)
    say("Timing a few steps of each kind of model.")
    rows: list[tuple[str, ...]] = [("unit", "state", "tokens", "FLOPs", "disk", "time", "")]
    for unit in units:
        cost, is_done = estimator.cost(unit), unit.is_done()
        left = left if is_done else left + cost
        state = "done" if is_done else "begun" if unit.path.exists() else "to do"
        what = study.label(unit) if not isinstance(unit, Finetuning) else _grid_label(study, unit)
        needs = f", after {' '.join(needed.path.name for needed in unit.needs)}" if unit.needs else ""
        rows.append((unit.path.name, state, *_figures(cost), what + needs))
    rows += [(REPORT, *[""] * 5, "ensembles, zips and the report"), ("not yet done", "", *_figures(left), "")]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(format, row, map("{}{}".format, "<<>>>><", widths))).rstrip() for row in rows]
    note = f"Tokens are real ones, without padding. Times are estimates for one {device_name(world.device)}."
    return "\n".join([*lines, "", note])


def _grid_label(study: Study, unit: Finetuning) -> str:
    return f"{len(unit.axes.trials())} runs of {' + '.join(map(study.label, unit.needs))}"


def _figures(cost: Cost) -> tuple[str, str, str, str]:
    disk = _scaled(cost.disk, {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12})
    return f"{cost.tokens:,.0f}", f"{cost.flops:.2e}", disk, _scaled(cost.seconds, {"s": 1, "min": 60, "h": 3600})


def _scaled(value: float, units: dict[str, float]) -> str:
    name = max((name for name, size in units.items() if size <= max(value, 1)), key=units.__getitem__)
    return f"{value / units[name]:,.1f} {name}"
