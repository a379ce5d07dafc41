"""What a study or a run can do without: units that its last command does not need, and optimizer files."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from paribus.data.io.plurals import counted
from paribus.engine.core.atomic import PARTIAL, remove_folder
from paribus.engine.core.display import Table, one_line, scaled
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.versioned import read_versioned
from paribus.engine.train.schedule import steps_before_decay
from paribus.engine.watch.roster import PLAN, Roster, read_roster
from paribus.engine.watch.states import ACTIVE, WorkState
from paribus.engine.watch.study_state import corpora_in, state_of, units_in
from paribus.engine.watch.unit_states import RunOutline, checkpoints_in

BYTES = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}

_MOMENTS = "optimizer.safetensors"
_EARLIER_COMMANDS = 5
_OF_A_UNIT = re.compile(
    r"\..*|(run|trial|grid|scores|pairs|tokenizer|tokenizer_config)\.json(\.partial)?"
    r"|checkpoints|tensorboard|metrics\.jsonl|status|error\.txt|STOP"
)


class _Item(NamedTuple):
    name: str
    reason: str
    paths: tuple[Path, ...]


@dataclass
class Clutter:
    folder: Path
    roster: Roster | None
    items: list[_Item] = field(default_factory=list)
    spared: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, folder: Path) -> "Clutter":
        work, outer = state_of(folder), folder.resolve().parent
        if outer.name == "units" and (outer.parent / "study.json").is_file():
            raise UserError(f"{folder} is a unit, whose files others may need. Tidy its study, {outer.parent}.")
        if busy := next((each for each in (work, *work.units) if each.state in ACTIVE), None):
            doubt = f" {busy.note}" if busy.state == "unconfirmed" else ""
            raise UserError(one_line(f"{busy.name} is {busy.state}.{doubt} Tidy it once its jobs have ended."))
        clutter = cls(folder, read_roster(folder) if work.kind == "study" else None)
        if work.kind == "run" and work.state == "finished":
            clutter._add_moments(folder, 0)
        elif work.kind == "study":
            clutter._add_study(work)
        return clutter

    def _add_study(self, study: WorkState) -> None:
        if (roster := self.roster) and study.done == study.total:
            self._add_strays(roster)
        elif roster:
            self.spared += ["The units of earlier commands, until the last one has finished."] * bool(roster.former)
        else:
            self.spared.append(f"Every unit: only {PLAN} tells which belong, and the study's next command writes it.")
            if study.state != "finished":
                self.spared.append("Every optimizer file, since the study is not finished.")
                return
        finished = {unit.name for unit in study.units if unit.state == "finished"}
        branches = [unit for unit in roster.units if unit.leader and unit.name not in finished] if roster else []
        for unit in study.units:
            if unit.kind in ("run", "trial") and unit.name in finished:
                needed = max((branch.shared for branch in branches if branch.leader == unit.name), default=0)
                self._add_moments(self.folder / "units" / unit.name, needed)

    def _add_strays(self, roster: Roster) -> None:
        wanted = [*(f"units/{unit.name}" for unit in roster.units), *roster.uses]
        resolved = [(self.folder / name).resolve() for name in wanted]
        needed = {each for path in resolved for each in (path, *path.parents)}
        for path in (self.folder / "units" / name for name in units_in(self.folder)):
            if path.resolve() in needed:
                continue
            if own := _users_files(path):
                self.spared.append(f"units/{path.name}, which holds {own[0]}. paribus did not write that.")
            elif path.name.startswith("ensemble"):
                self._add(path, "an ensemble of other grids", path)
            elif path.name in roster.former:
                self._add(path, f"no longer planned: {roster.former[path.name]}".removesuffix(": "), path)
            else:
                self.spared.append(f"units/{path.name}, which came after the last command. Run that again first.")
        for path in corpora_in(self.folder):
            if path.resolve() in needed or not (path / "manifest.json").is_file():
                continue
            if path.name == "corpus":
                self.spared.append("corpus, which no model reads. It may be your only copy, so remove it yourself.")
            else:
                self._add(path, "a corpus that no model reads", path)
        for path in self.folder.glob(f"units/{PARTIAL}"):
            if path.is_dir():
                self._add(path, "half removed", path)

    def _add_moments(self, run: Path, needed: int) -> None:
        """A branch has yet to go on from the step that is `needed`, or from an earlier one if that is damaged."""
        settings, checkpoints = read_versioned(run / "run.json", RunOutline).settings, checkpoints_in(run)
        steps, name = settings.train.steps, run.relative_to(self.folder)
        files = {step: path / _MOMENTS for step, path in checkpoints.items() if (path / _MOMENTS).is_file()}
        has_last = steps in checkpoints and (checkpoints[steps] / "model.safetensors").is_file()
        if files and not has_last and not (run / "trial.json").is_file():
            self.spared.append(f"The optimizer files of {name}, since its last checkpoint is lost.")
            return
        stable = steps_before_decay(settings.optim, steps) if settings.optim.schedule == "wsd" and self.roster else None
        for step in sorted(step for step in files if 0 < step <= needed or step == stable):
            reason = "an unfinished branch needs it" if step <= needed else "a longer run can branch from it"
            self.spared.append(f"{files.pop(step).relative_to(self.folder)}, since {reason}.")
        self._add(run, counted(len(files), "optimizer file") + " of a finished run", *files.values())

    def _add(self, owner: Path, reason: str, *paths: Path) -> None:
        name, root = str(owner.relative_to(self.folder)), self.folder.resolve()
        if any(path.resolve() != root / path.relative_to(self.folder) for path in paths):
            self.spared.append(f"{name}, which is or holds a link to another place.")
        elif paths:
            self.items.append(_Item(name, reason, paths))

    def __str__(self) -> str:
        return "\n\n".join(self._blocks())

    def _blocks(self) -> Iterator[str]:
        if roster := self.roster:
            lines = ["What belongs to the study is what its last command needs:", f"  {one_line(roster.command)}"]
            if roster.former and roster.earlier_commands:
                lines += ["What only these earlier ones need does not belong. To keep it, run that one again first:"]
                lines += [f"  {one_line(command)}" for command in roster.earlier_commands[:_EARLIER_COMMANDS]]
            yield "\n".join(lines)
        table, sizes = Table(["to remove", "size", ""], left=(0, 2)), []
        for item in self.items:
            sizes.append(sum(map(_size, item.paths)))
            table.add_row(item.name, scaled(sizes[-1], BYTES), item.reason)
        table.add_row("in all", scaled(sum(sizes), BYTES))
        yield str(table) if self.items else "There is nothing to remove."
        if self.spared:
            yield "\n".join(["These stay:", *(f"  {one_line(line)}" for line in self.spared)])

    def remove(self) -> None:
        """Under a study's lock, so that no job can begin meanwhile."""
        with FileLock(self.folder / ".lock") if (self.folder / "study.json").is_file() else nullcontext():
            if Clutter.of(self.folder).items != self.items:
                raise UserError(f"{self.folder} has changed since that list was made. Nothing was removed.")
            for path in (path for item in reversed(self.items) for path in item.paths):
                if path.is_file():
                    path.unlink()
                elif path.match(PARTIAL):
                    shutil.rmtree(path)
                else:
                    remove_folder(path)
                    for suffix in ("lock", "error"):
                        path.with_name(f".{path.name}.{suffix}").unlink(missing_ok=True)


def _users_files(unit: Path) -> list[str]:
    """Such as notes, or an export."""
    found = (path for path in unit.glob("*") if not (path / "task.json").is_file())
    return sorted(path.name for path in found if not _OF_A_UNIT.fullmatch(path.name))


def _size(path: Path) -> int:
    """Links count as themselves."""
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(file.lstat().st_size for file in ([path] if path.is_file() else inside))
