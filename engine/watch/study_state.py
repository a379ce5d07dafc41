"""The state of a study: each of its units, and how long the rest will take."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from paribus.data.io.plurals import counted
from paribus.engine.core.exceptions import UserError
from paribus.engine.runs.shared_status import JOBS
from paribus.engine.runs.status_files import ERROR, is_held, read_note
from paribus.engine.watch.roster import PLAN, PlannedUnit, Roster, read_roster
from paribus.engine.watch.states import ACTIVE, WorkState, duration
from paribus.engine.watch.unit_states import grid_state, pairs_state, run_state

_KINDS = {"tune": "trial", "pretrain": "run", "glue": "grid", "pairs": "pairs", "ensemble": "ensemble"}
_UNIT_NAME = re.compile(rf"({'|'.join(_KINDS)})-.+-[0-9a-f]{{10}}")


def state_of(folder: Path) -> WorkState:
    """Of a run, a grid or a study."""
    for record, read in {"study.json": _study_state, "grid.json": grid_state, "run.json": run_state}.items():
        if (folder / record).is_file():
            return replace(read(folder), name=str(folder))
    if is_held(folder / ".lock"):
        return WorkState(str(folder), "run", state="running", jobs=1, note="It is starting.")
    if error := read_note(folder / ERROR):  # before its first step
        return WorkState(str(folder), "run", state="failed", error=error)
    found = "holds no run.json, grid.json or study.json" if folder.is_dir() else "is not a folder"
    raise UserError(f"{folder} {found}. Give the --out of a run, a grid or a study.")


def units_in(study: Path) -> list[str]:
    """In the order in which their kinds are run."""
    names = [path.name for path in study.glob("units/*") if _UNIT_NAME.fullmatch(path.name)]
    return sorted(names, key=lambda name: (list(_KINDS).index(name.partition("-")[0]), name))


def corpora_in(study: Path) -> list[Path]:
    return [*study.glob("corpus"), *sorted(study.glob("corpora/" + "[0-9a-f]" * 10))]


def _study_state(folder: Path) -> WorkState:
    roster, study = read_roster(folder), WorkState(folder.name, "study")
    study.look_at(folder, folder.glob(JOBS))
    if any(is_held(corpus / ".prepare.lock") for corpus in corpora_in(folder)):
        study.state, study.error, study.note = "running", None, "It is preparing its corpus."
    planned = {unit.name: unit for unit in roster.units} if roster else {}
    own = [_unit_state(folder / "units" / name, unit) for name, unit in planned.items()]
    others = (name for name in units_in(folder) if name not in planned and not name.startswith("ensemble"))
    found = [_unit_state(folder / "units" / name, None) for name in others]
    study.units = own + [unit for unit in found if not roster or unit.state in ACTIVE]
    study.done = sum(unit.state == "finished" for unit in study.units)
    notes = [study.note]
    if roster:
        study.description, study.command, study.total = roster.title, roster.command, len(study.units)
        if study.state == "finished" and study.done < study.total:
            study.state = "partial"
        notes.append(_estimate(study, own, roster))
        if roster.ranks > 1 and study.state not in ("finished", *ACTIVE):
            notes.append(f"It ran on {roster.ranks} ranks, so start its command under torchrun as before.")
        if found:
            notes.append(f"{counted(len(found), 'other unit')} in the folder came from other commands.")
    elif found:
        notes.append(f"It has no {PLAN} until its command runs again, so only the units that have begun are shown.")
    return replace(study, note=" ".join(filter(None, notes)) or None)


def _unit_state(folder: Path, planned: PlannedUnit | None) -> WorkState:
    work = WorkState(folder.name, _KINDS[folder.name.partition("-")[0]])
    try:
        work = replace(_begun(folder, planned) or work, kind=work.kind)
    except (UserError, OSError) as error:
        work.state, work.error = "unreadable", str(error)
    if planned:
        work.description, work.total = planned.description, planned.total
        if work.kind == "grid" and work.state == "finished" and work.done < planned.total:  # it is to grow
            work.state = "waiting"
    if work.state not in ("finished", *ACTIVE):
        if is_held(folder.with_name(f".{folder.name}.lock")):
            work.state, work.jobs, work.error, work.note = "running", 1, None, None
        elif not work.error and (reason := read_note(folder.with_name(f".{folder.name}.error"))):
            work.state, work.error = "failed", reason
    return work


def _begun(folder: Path, planned: PlannedUnit | None) -> WorkState | None:
    if (folder / "run.json").is_file():
        return run_state(folder)
    if (folder / "pairs.json").is_file():
        return pairs_state(folder, planned.total if planned else None)
    if not (folder / "grid.json").is_file():
        return None
    grid = grid_state(folder)
    for task in grid.units:  # its only one
        grid.description, grid.seconds_each = f"{grid.description} on {task.name}", task.seconds_each
    return replace(grid, units=[])


def _estimate(study: WorkState, works: Sequence[WorkState], roster: Roster) -> str | None:
    """Sets the time left of each unit that it can, and that of the study if it can for all. Returns a note if not."""
    units = list(zip(roster.units, works, strict=True))
    latest_last = sorted(units, key=lambda pair: pair[1].state in ACTIVE)
    paces = {unit.alike: work.seconds_each / unit.weight for unit, work in latest_last if work.seconds_each}
    failed, busy, untimed = {work.name for work in works if work.state == "failed"}, 0.0, 0
    for unit, work in units:
        if work.state == "waiting" and (blocking := failed.intersection(unit.needs)):
            work.state, work.note = "blocked", f"It needs {min(blocking)}."
        if work.state == "finished":
            continue
        each, work.seconds_left = work.seconds_each or paces.get(unit.alike, 0) * unit.weight, None
        if not (count := max(unit.total - max(work.done, unit.shared), 0)) or each:
            together = roster.ranks if unit.kind in ("grid", "pairs") else 1  # ranks take these one each
            work.seconds_left = count * each / (max(work.jobs, 1) if unit.kind == "grid" else 1)
            busy += count * each / together
        else:
            untimed += 1
    longest = max((work.seconds_left or 0 for work in works if work.state in ACTIVE), default=0)
    seconds = max(busy / max(study.jobs, 1), longest)
    if not untimed:
        study.seconds_left = seconds
        return None
    others = f" The others need about {duration(seconds)}." if seconds else ""
    return f"The time left is not known for {counted(untimed, 'unit')}, since nothing similar has run yet.{others}"
