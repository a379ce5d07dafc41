"""Work through a grid. Processes take runs by file lock and never meet in a collective, so any may come or go."""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from filelock import Timeout

from paribus.data.tasks.catalog import Task
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say_aloud
from paribus.engine.device.world import World, pick_device
from paribus.engine.finetune.grid.axes import Axes, Trial
from paribus.engine.finetune.grid.grid import Grid, GridRecord, Search, TaskRecord
from paribus.engine.finetune.grid.selection import finished_scores, leader
from paribus.engine.finetune.grid.trial import Runner
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import Start
from paribus.engine.runs.run import STOP, Status
from paribus.engine.runs.shared_status import job_in
from paribus.engine.train.job import deadline_from_now, settle
from paribus.engine.train.plan import Plan, resolve
from paribus.engine.train.stop import Test, stop_requests, touched
from paribus.kernels.contract.backend import Backend

_POLL_S = 1.0


def search(
    names: Sequence[str], tasks: Sequence[Task], data: Path, grid: Grid, settings: Settings, axes: Axes
) -> Status:
    deadline, is_asked = deadline_from_now(settings), touched(grid.path / STOP)
    grid.record()  # like the tasks' files, quicker to fail than a download
    work = [Splits.read(task, data).capped(settings.train).with_tests(data) for task in tasks]
    return search_from(Start(names, settings), work, grid, axes, deadline, is_asked)


def search_from(
    start: Start,
    work: Sequence[Splits],
    grid: Grid,
    axes: Axes,
    deadline: float | None = None,
    is_asked: Test = lambda: False,
    wait: bool = True,
    sibling: Grid | None = None,
) -> Status:
    """Without `wait`, it returns `running` once all the unfinished runs are in other hands."""
    world = World(pick_device(start.settings.runtime.device))
    settings, ops = _enrol(grid, start, axes, work, world, sibling)
    if sibling:
        for data in work:
            grid.adopt(sibling, data.task.name, (trial.name for trial in axes.trials()))
    codings = {name: task.coding for name, task in grid.tasks().items()}
    status: Status = "failed"

    def outcome() -> Status:
        if status != "running":
            return status
        # This job left the rest to others, and they may have ended before it.
        return "stopped" if any(pending_trials(grid, data, axes) for data in work) else "finished"

    with job_in(grid.path, grid.lock(), outcome, is_asked), stop_requests(deadline, is_asked) as should_stop:
        return (status := _work(grid, work, axes, Runner(start, settings, ops, world, should_stop, codings), wait))


def _enrol(
    grid: Grid, start: Start, axes: Axes, all_splits: Sequence[Splits], world: World, sibling: Grid | None
) -> tuple[Settings, Backend]:
    """The first process to come settles precision and attention for the whole grid. The others follow it."""
    while True:
        seen = grid.record()
        settings, ops = _settle(grid, seen, start, axes, world)
        with grid.lock():
            if grid.record() != seen:
                continue
            tasks = _task_records(grid, all_splits, start.tokenizer, sibling)
            fingerprint = start.tokenizer.fingerprint
            own = Search(
                origin=start.origin, shape=start.shape, tokenizer_fingerprint=fingerprint, settings=settings, axes=axes
            )
            grid.write_record(
                GridRecord(searches=[seen.searches[0].model_copy(update={"axes": axes}) if seen else own])
            )
            for task in tasks:
                grid.write_task(task)
        return settings, ops


def _settle(grid: Grid, seen: GridRecord | None, start: Start, axes: Axes, world: World) -> tuple[Settings, Backend]:
    if seen and seen.is_ensemble:
        raise UserError(f"{grid.path} holds an ensemble. Use another --out.")
    earlier = seen.searches[0] if seen else None
    if earlier:
        start.check_same(earlier.origin, earlier.shape, earlier.tokenizer_fingerprint, grid.path)
        if not axes.includes(earlier.axes):
            raise UserError(f"{grid.path} searches {earlier.axes}. A grid may grow, but not shrink. Use another --out.")
    settings = resolve(start.settings, start.shape, world.device, earlier.settings if earlier else None, grid.path)
    plan, ops = settle(Plan(settings, start.shape), world)
    return plan.settings, ops


def _task_records(
    grid: Grid, all_splits: Sequence[Splits], tokenizer: Tokenizer, sibling: Grid | None
) -> list[TaskRecord]:
    """A task that has begun keeps its coding, so that all its runs are alike."""
    known, records = (sibling.tasks() if sibling else {}) | grid.tasks(), []
    for splits in all_splits:
        task, labels = splits.task, splits.dev_labels.tolist()
        record = TaskRecord(
            name=task.name,
            metric=task.metric,
            labels=task.labels,
            fingerprint=splits.fingerprint,
            dev_labels=labels,
            coding=splits.coding(tokenizer),
            sentences=splits.dev_sentences,
        )
        if not known.setdefault(task.name, record).has_same_data(record):
            raise UserError(f"{grid.path} holds runs on other examples of {task.name}. Use another --out.")
        records.append(known[task.name])
    return records


def _work(grid: Grid, work: Sequence[Splits], axes: Axes, runner: Runner, wait: bool) -> Status:
    """Runs that others hold are waited for, since their holders may die."""
    while pending := [(data, trial) for data in work for trial in pending_trials(grid, data, axes)]:
        ran = False
        for data, trial in pending:
            if runner.should_stop():
                return "stopped"
            ran |= _try_run(grid, data, trial, axes, runner)
        if not ran:
            if not wait:
                return "running"
            time.sleep(_POLL_S)
    for data, trial in product(work, axes.trials()):
        if (saved := grid.checkpoints(data.task.name, trial.name)).exists():  # a kill came just after the result
            with suppress(Timeout), grid.lock(data.task.name, trial.name).acquire(timeout=0):
                saved.discard()
    return "finished"


def pending_trials(grid: Grid, data: Splits, axes: Axes) -> list[Trial]:
    """The unfinished runs. After those, the best one again if test files have come or changed since it ran."""
    scores = finished_scores(grid, data.task.name, axes)
    if unfinished := [trial for trial in axes.trials() if trial not in scores]:
        return unfinished
    best = leader(scores, axes)
    facts = grid.facts(data.task.name, best.name) if best else None
    return [best] if best and facts and not data.predicted.items() <= facts.fingerprints.items() else []


def _try_run(grid: Grid, data: Splits, trial: Trial, axes: Axes, runner: Runner) -> bool:
    task = data.task.name
    try:
        claim = grid.lock(task, trial.name).acquire(timeout=0)
    except Timeout:
        return False
    with claim:
        if trial not in pending_trials(grid, data, axes):
            return False
        # The best of all beats whatever has finished before it, so it always predicts the test splits.
        saved = grid.checkpoints(task, trial.name)
        result = runner.run(
            data, trial, saved, lambda score: leader(finished_scores(grid, task, axes) | {trial: score}, axes) == trial
        )
        if result:
            grid.write_result(task, trial.name, result)
            saved.discard()
            facts, done = result.facts, len(finished_scores(grid, task, axes))
            outcome = "no score" if facts.score is None else f"dev {facts.score:.2f}"
            say_aloud(f"{task} {done}/{len(axes.trials())}  {trial.name}  {outcome}  {facts.seconds:,.0f} s")
    return True
