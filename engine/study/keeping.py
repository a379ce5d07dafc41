"""What a study's folder keeps of its last command: the study's file, and the list of its units."""

import json
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from paribus.data.io.files import atomic_write, file_digest, json_digest, write_text
from paribus.data.loader.batches import Work
from paribus.data.loader.objectives import objective_named
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.versioned import NewerFormat
from paribus.engine.device.world import ranks
from paribus.engine.inference.scoring import scorer_of
from paribus.engine.model.flops import pretraining_flops
from paribus.engine.study.board_links import link_runs
from paribus.engine.study.evaluations import Finetuning, Unit
from paribus.engine.study.naming import ensemble_path
from paribus.engine.study.planning import Study
from paribus.engine.study.study_file import StudyFile
from paribus.engine.study.study_folder import FILE
from paribus.engine.study.units import Pretraining, RateTrial
from paribus.engine.watch.roster import PLAN, KeptFile, PlannedUnit, Roster, read_roster
from paribus.engine.watch.study_state import units_in


def keep_plan(study: Study, command: str) -> None:
    folder, units = study.folder.path, [_planned(study, unit) for unit in study.units]
    with study.folder.lock():
        before = _sound_roster(folder)
        name, copies = _keep_file(study.design.file, folder, before.copies if before else {})
        known = dict.fromkeys(units_in(folder), "")
        known |= before.former | {unit.name: unit.description for unit in before.units} if before else {}
        uses, commands = _uses(study), [before.command, *before.earlier_commands] if before else []
        wanted = {*(unit.name for unit in units), *(Path(path).name for path in uses)}
        roster = Roster(
            title=study.design.file.title,
            command=command,
            ranks=ranks(),
            earlier_commands=[each for each in commands if each != command],
            file=name,
            copies=copies,
            units=units,
            uses=uses,
            former={name: description for name, description in known.items() if name not in wanted},
        )
        write_text(folder / PLAN, json.dumps(roster.model_dump(), indent=2) + "\n")
    link_runs(study)


def _sound_roster(folder: Path) -> Roster | None:
    """A damaged one is written anew."""
    try:
        return read_roster(folder)
    except NewerFormat:
        raise
    except UserError:
        return None


def _keep_file(file: StudyFile, folder: Path, copies: dict[str, KeptFile]) -> tuple[str, dict[str, KeptFile]]:
    """Returns its name there. Only a copy that the user has neither edited nor run is ever replaced."""
    given, digest = Path(file.name).expanduser(), sha256(file.content).hexdigest()
    if given.is_file() and given.parent.samefile(folder):
        adopted = {given.name: KeptFile(source=copies[given.name].source, digest=None)} if given.name in copies else {}
        return given.name, copies | adopted
    for path in (folder / FILE, folder / f"study-{digest[:8]}.yaml"):
        found = file_digest(path) if path.is_file() else None
        is_ours = found and path.name in copies and copies[path.name].digest == found
        if not path.is_symlink() and (is_ours or not path.exists()):
            with atomic_write(path) as copy:
                copy.write(file.content)
            return path.name, copies | {path.name: KeptFile(source=str(file.path.absolute()), digest=digest)}
        if found == digest:
            break
    return path.name, copies


def _planned(study: Study, unit: Unit) -> PlannedUnit:
    facts: dict[str, object] = {"name": unit.path.name, "needs": [each.path.name for each in unit.needs]}
    if isinstance(unit, Pretraining):
        train, sharing = unit.settings.train, study.sharing[unit]
        alike: list[object] = [unit.shape, train.batch_size, train.seq_len, train.precision, unit.corpus.fingerprint]
        facts |= {"leader": sharing.leader and sharing.leader.path.name, "shared": sharing.steps}
        kind, total = ("trial", train.steps) if isinstance(unit, RateTrial) else ("run", study.steps[unit])
        description, weight = study.describe(unit), _flops_of_a_sequence(unit)
    elif isinstance(unit, Finetuning):
        alike = [unit.snapshots[0].shape, unit.splits.fingerprint, unit.settings.train, unit.axes.batch_sizes]
        kind, total, weight = "grid", unit.axes.size, len(unit.snapshots)
        description = f"{study.describe(unit)} on {unit.splits.task.name}"
    else:
        alike = [unit.snapshots[0].shape, unit.pairs.fingerprint, scorer_of(unit.snapshots[0].objective)]
        kind, total, weight = "pairs", len(unit.pairs), 1
        description = f"{study.describe(unit)} on {unit.pairs.name}"
    facts |= {"kind": kind, "description": description, "total": total, "weight": weight}
    return PlannedUnit.model_validate(facts | {"alike": json_digest(repr(alike))[:10]})


def _flops_of_a_sequence(model: Pretraining) -> int:
    """Of a full one. It need only be right in proportion to those of other objectives, so no data is read."""
    settings, length = model.settings, model.settings.train.seq_len
    share = settings.mask.after(0.5).rate if objective_named(settings.objective).is_sparse else 1
    work = Work(tokens=length, targets=round(share * length), pairs=length**2)
    return pretraining_flops(model.shape, settings.objective, work)


def _uses(study: Study) -> list[str]:
    found, root = set(), study.folder.path.resolve()
    for path in map(Path, filter(None, _paths(study))):
        with suppress(ValueError):  # it lies elsewhere
            found.add(str(path.expanduser().resolve().relative_to(root)))
    return sorted(found)


def _paths(study: Study) -> Iterator[Path | str | None]:
    """All that the study reads, apart from its units. A user may well have named something within its folder."""
    yield from (corpus.path for corpus in study.corpora.values())
    yield study.design.file.corpus.tokenizer
    yield from (str(value) for choice in study.corpora for key, value in choice.options if key == "tokenizer")
    yield from (model.settings.init for model in study.models)
    # A grid's name depends on its sibling, and so does what it can take over if it grows again.
    yield from (unit.sibling for unit in study.units if isinstance(unit, Finetuning))
    for system in (each for last in study.systems for each in (last, *last.milestones.values())):
        yield from (each.name for each in system.snapshots if each.step or not each.model)
        for task, parts in system.grids.items():
            if len(parts) > 1:
                yield ensemble_path(study.folder, task, [part.path for part in parts])
