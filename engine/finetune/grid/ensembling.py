"""The mean of several grids' stored predictions, as a grid of its own."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from paribus.data.io.plurals import counted
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.finetune.grid.grid import Facts, Grid, GridRecord, Result, TaskRecord
from paribus.engine.finetune.grid.selection import BEST, seed_name, select
from paribus.engine.finetune.scores import score
from paribus.engine.runs.record import Launch


def ensemble(members: Sequence[Grid], out: Grid) -> None:
    """`out` may be new, or an earlier ensemble of the same members, which is brought up to date."""
    if len({member.path.resolve() for member in members}) < max(2, len(members)):
        raise UserError("An ensemble needs two or more different grids.")
    records = [member.require_record() for member in members]
    for member, record in zip(members, records, strict=True):
        if record.is_ensemble:
            raise UserError(f"{member.path} is an ensemble itself. Give its members.")
    combined = GridRecord(searches=[record.searches[0] for record in records])
    if (earlier := out.record()) and _identity(earlier) != _identity(combined):
        raise UserError(f"{out.path} holds another grid. Use another --out.")

    tasks = _shared_tasks(members)
    results = {task.name: _combine(members, records, task) for task in tasks}  # all that can fail, before any writing
    with out.lock():
        out.write_record(combined)
        for task in tasks:
            out.write_task(task)
            out.keep_only(task.name, results[task.name])
            for name, result in results[task.name].items():
                out.write_result(task.name, name, result)


def _identity(record: GridRecord) -> object:
    return [(search.origin.source_hashes, search.origin.objectives, search.settings) for search in record.searches]


def _shared_tasks(members: Sequence[Grid]) -> list[TaskRecord]:
    first, *others = tasks = [member.tasks() for member in members]
    shared = [name for name in first if all(name in other for other in others)]
    if not shared:
        raise UserError("These grids have no task in common.")
    if left_out := sorted({name for found in tasks for name in found} - set(shared)):
        say(f"Leaving out {', '.join(left_out)}, which not every member has.")
    for member, other in zip(members[1:], others, strict=True):
        if differing := [name for name in shared if not other[name].has_same_data(first[name])]:
            raise UserError(f"{members[0].path} and {member.path} were made on different data for {differing[0]}.")
    return [first[name] for name in shared]


def _combine(members: Sequence[Grid], records: Sequence[GridRecord], task: TaskRecord) -> dict[str, Result]:
    """The members' best runs together, and their best-mean settings paired seed by seed."""
    selections = [select(member, record, task.name) for member, record in zip(members, records, strict=True)]
    for member, selection in zip(members, selections, strict=True):
        if selection.unfinished or not selection.best:
            fault = counted(selection.unfinished, "unfinished run") if selection.unfinished else "no run with a score"
            raise UserError(f"{member.path} has {fault} for {task.name}. Finish it with `paribus glue`.")

    groups = {BEST: [selection.best or "" for selection in selections]}
    for seed in selections[0].by_seed:
        if all(seed in selection.by_seed for selection in selections):
            groups[seed_name(seed)] = [selection.by_seed[seed] for selection in selections]
    results = {
        name: _mean(
            [member.result(task.name, run) for member, run in zip(members, runs, strict=True)], task, name == BEST
        )
        for name, runs in groups.items()
    }
    facts = results[BEST].facts.model_copy(update={"earlier_launches": _launches(members, records, task.name)})
    return results | {BEST: replace(results[BEST], facts=facts)}


def _launches(members: Sequence[Grid], records: Sequence[GridRecord], task: str) -> list[Launch]:
    """The distinct ones, so that `compare` knows where and with what code the members ran."""
    found = (
        member.facts(task, trial.name)
        for member, record in zip(members, records, strict=True)
        for trial in record.searches[0].axes.trials()
    )
    return list({launch.model_dump_json(): launch for facts in found if facts for launch in facts.launches}.values())


def _mean(results: Sequence[Result], task: TaskRecord, with_tests: bool) -> Result:
    first = results[0].facts.fingerprints
    splits = (
        [split for split in first if all(split in result.predictions for result in results)] if with_tests else ["dev"]
    )
    for split in splits:
        if any(result.facts.fingerprints[split] != first[split] for result in results):
            raise UserError(f"The members were made on different data for the {split} split of {task.name}.")
    predictions = {split: np.mean([result.predictions[split] for result in results], 0) for split in splits}
    value = score(task.metric, predictions["dev"], np.array(task.dev_labels), task.labels, task.sentences)
    fingerprints = {split: first[split] for split in splits}
    return Result(Facts(score=value if math.isfinite(value) else None, fingerprints=fingerprints), predictions)
