"""Work through a study's units, beside whoever else is working on them.

torchrun's ranks pre-train each model together and take grid runs one by one. Lone jobs each take a whole model. Only
pre-training has collectives, and each run makes its own, so no rank waits in one for work of unbounded length.
"""

import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial

from filelock import Timeout

from paribus.data.io.plurals import counted
from paribus.engine.config.settings import updated
from paribus.engine.core.exceptions import Diverged, UserError
from paribus.engine.core.messages import is_first_process, say
from paribus.engine.device.hardware import best_precision
from paribus.engine.device.world import World, join, pick_device, ranks
from paribus.engine.runs.run import Run, Status
from paribus.engine.runs.status_files import noting_errors, take
from paribus.engine.study.board_links import link_runs
from paribus.engine.study.evaluations import Finetuning, Unit
from paribus.engine.study.planning import Study
from paribus.engine.study.study_folder import Choices
from paribus.engine.study.units import Pretraining, Sharing
from paribus.engine.train.job import settle
from paribus.engine.train.plan import Plan

_POLL_S = 0.5


def select_units(study: Study, patterns: Sequence[str]) -> list[Unit]:
    """Those that a pattern names. What they need must be done, or be among them."""
    for pattern in patterns:
        if not any(_matches(unit, pattern) for unit in study.units):
            raise UserError(f"The study has no unit named '{pattern}'. --dry-run lists them.")
    units = [unit for unit in study.units if any(_matches(unit, pattern) for pattern in patterns)]
    for unit in units:
        for needed in unit.needs:
            if needed not in units and not needed.is_done() and not unit.is_done():
                raise UserError(f"{unit.path.name} needs {needed.path.name}, which is unfinished. Run that first.")
    return units


def _matches(unit: Unit, pattern: str) -> bool:
    return unit.path.name == pattern or fnmatchcase(unit.path.name, pattern)


def admit(study: Study, units: Sequence[Unit]) -> Choices:
    """Refuses units that the study's folder cannot serve."""
    for unit in (unit for unit in units if not isinstance(unit, Pretraining) and not unit.is_done()):
        for snapshot in unit.snapshots:
            snapshot.check_kept()
    return _settle(study)


def run_units(
    study: Study, units: Sequence[Unit], choices: Choices, should_stop: Callable[[], bool]
) -> tuple[Status, list[str]]:
    """Also returns a message for each model that diverged. The units that do not need it still run."""
    pending, faults = [unit for unit in units if not unit.is_done()], []
    say(f"Done so far: {len(units) - len(pending)} of {counted(len(units), 'unit')}.")
    wait = False
    while pending:
        before = len(pending)
        for unit in pending[:1] if wait else list(pending):
            if unit not in pending or any(needed in pending for needed in unit.needs):
                continue
            try:
                status = _run(study, unit, choices, wait, should_stop)
            except Diverged as error:
                faults.append(f"{unit.path.name}: {error}")
                say(faults[-1])
                pending = [other for other in pending if other is not unit and unit not in other.needs]
                continue
            if status == "stopped":
                return status, faults
            if status == "finished":
                pending.remove(unit)
        wait = len(pending) == before  # all that is left is in other hands, which may die
    return "finished", faults


def _run(study: Study, unit: Unit, choices: Choices, wait: bool, should_stop: Callable[[], bool]) -> Status:
    """`running` if others have it, and this process is not to wait."""
    sharing = study.sharing[unit] if isinstance(unit, Pretraining) else Sharing()

    def run() -> Status:
        say(f"\nUnit {study.units.index(unit) + 1} of {len(study.units)}, {unit.path.name}: {study.describe(unit)}")
        (error := unit.path.with_name(f".{unit.path.name}.error")).unlink(missing_ok=True)
        with noting_errors(error):  # it may fail before it has a folder
            if isinstance(unit, Pretraining):
                if is_first_process():
                    link_runs(study, unit)
                return unit.run(choices, sharing)
            return unit.run(choices, wait) if isinstance(unit, Finetuning) else unit.run(should_stop)

    if isinstance(unit, Finetuning):  # its runs have locks of their own
        return "finished" if unit.is_done() else "stopped" if should_stop() else run()
    if isinstance(unit, Pretraining) and ranks() > 1:  # no rank may turn back alone, so a stop is met after a step
        while not all(trial.is_done() for trial in unit.needs):  # the first rank is writing the last one's outcome
            time.sleep(_POLL_S)
        return run()
    while not should_stop():
        try:
            leader = None if unit.path.exists() else sharing.leader
            if leader and not Run(leader.path).checkpoints.reach(sharing.steps):
                with take(study.folder.lock(leader.path.name), _POLL_S * wait):
                    pass  # no one is on the way there
            claim = take(study.folder.lock(unit.path.name), _POLL_S * wait)
        except Timeout:
            if not wait:
                return "running"
        else:
            with claim:
                return "finished" if unit.is_done() else run()
    return "stopped"


def _settle(study: Study) -> Choices:
    train, device = study.design.base.train, pick_device(study.design.base.runtime.device)
    with join(device) as world:
        if (choices := world.on_first(study.folder.choices)) is None:
            choices = world.on_first(partial(study.folder.claim, _choose(study, world)))
    assert choices
    for key, value in choices:
        if getattr(train, key) not in ("auto", value):
            raise UserError(f"{study.folder.path} runs with train.{key}={value}. Keep that, or use another --out.")
    return choices


def _choose(study: Study, world: World) -> Choices:
    """If the fused attention fails any model on any rank, no model gets it."""
    train = study.design.base.train
    precision = best_precision(world.device) if train.precision == "auto" else train.precision
    values = {"train.precision": precision, "train.attention": train.attention}
    kinds = {(model.shape, tuple(model.settings.objectives)): model.settings for model in study.models}
    for each in (each for system in study.systems for each in system.snapshots if not each.model):  # references
        settings = {
            "objective": each.objective,
            "earlier_phases": None,
            "train.seq_len": min(each.shape.positions, 512),
        }
        kinds.setdefault((each.shape, (each.objective,)), updated(study.design.base, settings))
    plans = [settle(Plan(updated(settings, values), kind[0]), world)[0] for kind, settings in kinds.items()]
    is_fused = all(plan.settings.train.attention == "fused" for plan in plans)
    return Choices(precision=precision, attention="fused" if is_fused else "sdpa")
