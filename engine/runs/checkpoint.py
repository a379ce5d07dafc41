"""Checkpoints: self-contained, atomic, checksummed folders."""

import json
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel
from safetensors.torch import save_file
from torch import Tensor

from paribus.data.io.files import file_digest, json_digest
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.phases import objective_of_step
from paribus.engine.core.atomic import PARTIAL, atomic_folder, remove_folder
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say_aloud
from paribus.engine.core.versioned import NewerFormat, read_versioned
from paribus.engine.model.pretrained import Pretrained, read_tensors
from paribus.engine.model.weights import member_of
from paribus.engine.runs.record import History, Position, Record
from paribus.engine.runs.state import LossScale, UpdateState

MANIFEST, WEIGHTS, MOMENTS = "checkpoint.json", "model.safetensors", "optimizer.safetensors"


class _Manifest(BaseModel, frozen=True):
    newest: ClassVar[int] = Record.newest

    format: Literal["paribus-checkpoint"] = "paribus-checkpoint"
    version: int = 2  # it rises with that of `run`
    position: Position
    updates: int  # steps that were not skipped
    loss_scale: LossScale
    run: Record
    files: dict[str, str]  # SHA-256 by name


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    manifest: _Manifest

    @classmethod
    def open(cls, path: Path, *, weights_only: bool = False) -> "Checkpoint":
        """Verifies every checksum. With `weights_only`, the optimizer's file may be damaged or gone."""
        manifest = read_versioned(path / MANIFEST, _Manifest)
        content = json.loads((path / MANIFEST).read_bytes())
        if content.pop("sha256", None) != json_digest(content):
            raise UserError(f"{path / MANIFEST} is damaged: its checksum does not match.")
        for name, digest in manifest.files.items():
            if weights_only and name == MOMENTS:
                continue
            if not (path / name).is_file():
                raise UserError(f"{path / name} is missing.")
            if file_digest(path / name) != digest:
                raise UserError(f"{path / name} is damaged: its checksum does not match.")
        return cls(path, manifest)

    @property
    def history(self) -> History:
        return History(run=self.manifest.run, position=self.manifest.position)

    def weights(self) -> dict[str, Tensor]:
        return read_tensors(self.path / WEIGHTS)

    def state(self) -> UpdateState:
        return UpdateState(read_tensors(self.path / MOMENTS), self.manifest.updates, self.manifest.loss_scale)

    def members(self, name: str) -> list[Pretrained]:
        """One, or the two that were fine-tuned together."""
        shape, settings, tuning = self.manifest.run.shape, self.manifest.run.settings, self.manifest.run.tuning
        rates = settings.model.dropout, settings.model.attention_dropout
        weights, tokenizer = self.weights(), Tokenizer.load(self.path)
        last = objective_of_step(settings, self.manifest.position.step)
        whole = Pretrained(name, shape, last, settings.train.seq_len, *rates, weights, tokenizer)
        if tuning is None:
            return [replace(whole, masking=settings.mask.in_validation)]
        return [
            replace(whole, objective=objective, weights=member_of(weights, index), task=tuning.head)
            for index, objective in enumerate(tuning.objectives)
        ]


class Checkpoints:
    """The checkpoints of one run. Only the holder of the run's lock may save."""

    def __init__(self, folder: Path, way_out: str) -> None:
        self._folder, self._way_out = folder, way_out
        self._is_milestone: dict[Path, bool] = {}  # of those that are known to be sound
        self._models: set[Path] = set()  # of those from which no run can resume, the ones with sound weights

    def exists(self) -> bool:
        return self._folder.is_dir()

    def paths(self) -> list[Path]:
        """Newest first."""
        found = [path for path in self._folder.glob("step-*") if re.fullmatch(r"step-\d+", path.name)]
        return sorted(found, key=_step_of, reverse=True)

    def newest(self, say: Callable[[str], None], *, weights_only: bool = False) -> Checkpoint | None:
        """The newest one that is sound. None only if the run never saved one."""
        for path in self.paths():
            try:
                return Checkpoint.open(path, weights_only=weights_only)
            except NewerFormat:
                raise
            except UserError as error:
                say(f"Skipping the checkpoint {path.name}: {error}")
        if self.paths():
            raise UserError(f"No checkpoint in {self._folder} is sound. Restore one, or {self._way_out}.")
        return None

    def reach(self, step: int) -> bool:
        return any(_step_of(path) >= step for path in self.paths())

    def latest_up_to(self, step: int) -> Checkpoint | None:
        """Of the sound ones."""
        early = (path for path in self.paths() if 0 < _step_of(path) <= step)
        return next(filter(None, (_opened(path, weights_only=False) for path in early)), None)

    def final(self, steps: int) -> Checkpoint | None:
        """That of the last step, if its weights are sound."""
        return _opened(self.path_of(steps), weights_only=True)

    def save(
        self, weights: dict[str, Tensor], state: UpdateState, position: Position, record: Record, tokenizer: Tokenizer
    ) -> None:
        path = self.path_of(position.step)
        self._remove_leftovers()
        if path.exists():  # the run came by here before, and then fell back because it could not resume from this one
            was_tidied = not (path / MOMENTS).exists() and _opened(path, weights_only=True)
            self._set_aside(path, "replaced" if was_tidied else "damaged")
        with atomic_folder(path) as partial:
            _write(partial, weights, state, position, record, tokenizer)
        runtime = record.settings.runtime
        self._is_milestone[path] = position.step in runtime.milestones
        chosen, paths = {self.path_of(step) for step in runtime.milestones}, self.paths()
        earlier = [other for other in paths[paths.index(path) :] if self._is_sound(other)][runtime.keep_checkpoints :]
        for other in earlier:
            if other not in chosen and not self._is_milestone[other]:  # once one, always one
                _remove(other)

    def discard(self) -> None:
        """Delete the sound ones, and the folder if that empties it."""
        for path in filter(self._is_sound, self.paths()):
            _remove(path)
        self._remove_leftovers()
        with suppress(OSError):
            self._folder.rmdir()

    def _remove_leftovers(self) -> None:
        for leftover in self._folder.glob(PARTIAL):
            shutil.rmtree(leftover, ignore_errors=True)

    def path_of(self, step: int) -> Path:
        return self._folder / f"step-{step:08d}"

    def _is_sound(self, path: Path) -> bool:
        """Whether a run can resume from it. Any other neither counts nor goes, and keeps its name if it is a model."""
        if path not in self._is_milestone and path not in self._models:
            if checkpoint := _opened(path, weights_only=False):
                manifest = checkpoint.manifest
                self._is_milestone[path] = manifest.position.step in manifest.run.settings.runtime.milestones
            elif _opened(path, weights_only=True):
                self._models.add(path)
            else:
                self._set_aside(path, "damaged")
        return path in self._is_milestone

    def _set_aside(self, path: Path, suffix: str) -> None:
        copies = len(list(self._folder.glob(f"{path.name}.{suffix}*")))
        renamed = path.rename(path.with_name(f"{path.name}.{suffix}{copies or ''}"))
        say_aloud(f"Renamed {path} to {renamed.name}. The run does not use it, and never deletes it.")


def _step_of(path: Path) -> int:
    return int(path.name.removeprefix("step-"))


def _opened(path: Path, *, weights_only: bool) -> Checkpoint | None:
    try:
        return Checkpoint.open(path, weights_only=weights_only)
    except UserError:
        return None


def _remove(path: Path) -> None:
    """On NFS it fails while another process reads the checkpoint, which is no reason to end a run."""
    try:
        remove_folder(path)
    except OSError as error:
        say_aloud(f"Cannot delete {path} yet: {error.strerror}.")


def _write(
    folder: Path,
    weights: dict[str, Tensor],
    state: UpdateState,
    position: Position,
    record: Record,
    tokenizer: Tokenizer,
) -> None:
    save_file(weights, folder / WEIGHTS)
    save_file(state.moments, folder / MOMENTS)
    tokenizer.save(folder)
    files = {file.name: file_digest(file) for file in sorted(folder.iterdir())}
    content = _Manifest(
        position=position, updates=state.updates, loss_scale=state.loss_scale, run=record, files=files
    ).model_dump(mode="json")
    content["version"] = max(content["version"], content["run"]["version"])
    (folder / MANIFEST).write_text(json.dumps(content | {"sha256": json_digest(content)}, indent=2) + "\n")
