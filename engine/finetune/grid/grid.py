"""A grid's folder. A run is finished when its one file exists, so any number of processes can share the folder."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from paribus.data.io.files import PARTIAL, atomic_write, write_text
from paribus.data.tasks.catalog import Metric
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.versioned import read_versioned
from paribus.engine.finetune.grid.axes import Axes, Trial
from paribus.engine.model.classifier import Coding
from paribus.engine.model.shape import Shape
from paribus.engine.runs.checkpoint import Checkpoints
from paribus.engine.runs.record import Launch, Origin
from paribus.engine.runs.run import STOP

RECORD, TASK, _LOCK = "grid.json", "task.json", ".lock"


class Search(BaseModel, frozen=True):
    origin: Origin
    shape: Shape
    tokenizer_fingerprint: str
    settings: Settings  # but for the three that the axes give
    axes: Axes


class GridRecord(BaseModel, frozen=True):
    format: Literal["paribus-grid"] = "paribus-grid"
    version: int = 1
    searches: list[Search]  # one, or those of an ensemble's members

    @property
    def is_ensemble(self) -> bool:
        return len(self.searches) > 1


class TaskRecord(BaseModel, frozen=True):
    newest: ClassVar[int] = 3  # which only labels on words and macro-F1 need

    format: Literal["paribus-grid-task"] = "paribus-grid-task"
    version: int = 2  # 1 had no `coding`
    name: str
    metric: Metric
    labels: tuple[str, ...]
    fingerprint: str  # of the train and dev examples
    dev_labels: list[float]
    coding: Coding = Coding()  # of all its runs
    sentences: list[int] = []  # if the labels are on words: how many each dev sentence has

    @model_serializer(mode="wrap")
    def _in_the_oldest_version(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = dump(self)
        if self.sentences or self.metric == "macro_f1":
            return fields | {"version": self.newest}
        return {key: value for key, value in fields.items() if key != "sentences"}

    def has_same_data(self, other: "TaskRecord") -> bool:
        return self.model_copy(update={"version": other.version, "coding": other.coding}) == other


class Facts(BaseModel, frozen=True):
    score: float | None  # on dev; None if the run diverged or its score is undefined
    trial: Trial | None = None  # None in an ensemble
    fingerprints: dict[str, str] = {}  # of the examples that were predicted, by split
    steps: int = 0
    tokens: int = 0
    flops: int = 0
    seconds: float = 0  # of the last launch
    launch: Launch | None = None
    earlier_launches: list[Launch] = []  # of a run that was resumed; in an ensemble, all of its members'

    @property
    def launches(self) -> list[Launch]:
        return [*self.earlier_launches, *filter(None, [self.launch])]


@dataclass(frozen=True)
class Result:
    facts: Facts
    predictions: dict[str, NDArray[np.float32]] = field(default_factory=dict)  # probabilities or scores, by split


class Grid:
    def __init__(self, path: Path) -> None:
        self.path = path

    def record(self) -> GridRecord | None:
        """None for a folder in which a grid may start. Refuses one that holds anything else."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give the folder of a grid.")
        # One listing, because another process may be writing the record right now.
        names = {file.name for file in self.path.iterdir()} if self.path.exists() else set()
        if RECORD in names:
            return read_versioned(self.path / RECORD, GridRecord)
        if names - {_LOCK, STOP, RECORD + PARTIAL}:
            raise UserError(f"{self.path} holds files and no {RECORD}, so it is not a grid.")
        return None

    def require_record(self) -> GridRecord:
        if (record := self.record()) is None:
            raise UserError(f"{self.path} is not a grid. Give a folder made by `paribus glue` or `paribus ensemble`.")
        return record

    def lock(self, task: str = "", name: str = "") -> FileLock:
        """Of the whole grid's records, or of one run. It dies with its process."""
        (self.path / task).mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / task / (f".{name}{_LOCK}" if name else _LOCK))

    def checkpoints(self, task: str, name: str) -> Checkpoints:
        """Of an unfinished run."""
        return Checkpoints(self.path / task / f"{name}.unfinished", "move that folder away to repeat its run")

    def write_record(self, record: GridRecord) -> None:
        write_text(self.path / RECORD, record.model_dump_json(indent=2) + "\n")

    def tasks(self) -> dict[str, TaskRecord]:
        return {path.parent.name: read_versioned(path, TaskRecord) for path in sorted(self.path.glob(f"*/{TASK}"))}

    def write_task(self, task: TaskRecord) -> None:
        (self.path / task.name).mkdir(exist_ok=True)
        write_text(self.path / task.name / TASK, task.model_dump_json() + "\n")

    def facts(self, task: str, name: str) -> Facts | None:
        """None for a run that has not finished."""
        return self.result(task, name, with_predictions=False).facts if self._file(task, name).exists() else None

    def result(self, task: str, name: str, with_predictions: bool = True) -> Result:
        path = self._file(task, name)
        try:
            file: Any = safe_open(path, "numpy")
            metadata = file.metadata() or {}
            facts = Facts.model_validate_json(metadata.get("facts", ""))
            arrays = {split: file.get_tensor(split) for split in facts.fingerprints if with_predictions}
            if any(metadata.get(key, own) != own for key, own in _checksums(metadata["facts"], arrays).items()):
                raise ValueError("a checksum does not match")
            return Result(facts, arrays)
        except (OSError, SafetensorError, ValueError) as error:
            raise UserError(f"{path} is damaged. Remove it, and run the command that made it again.") from error

    def write_result(self, task: str, name: str, result: Result) -> None:
        with atomic_write(self._file(task, name)) as file:
            arrays = {split: np.ascontiguousarray(values) for split, values in result.predictions.items()}
            facts = result.facts.model_dump_json()
            file.write(save(arrays, {"facts": facts, **_checksums(facts, arrays)}))

    def adopt(self, other: "Grid", task: str, names: Iterable[str]) -> None:
        """Copy the finished runs of a grid that differs in its axes alone."""
        for name in names:
            if other.facts(task, name) and not self.facts(task, name):
                with self.lock(task, name):
                    self.write_result(task, name, other.result(task, name))

    def keep_only(self, task: str, names: Collection[str]) -> None:
        """For an ensemble, whose results can all be made again."""
        for path in (self.path / task).glob("seed*.safetensors"):
            if path.stem not in names:
                path.unlink()

    def _file(self, task: str, name: str) -> Path:
        return self.path / task / f"{name}.safetensors"


def _checksums(facts: str, arrays: dict[str, NDArray[np.float32]]) -> dict[str, str]:
    contents = {"facts": facts.encode(), **{split: values.tobytes() for split, values in arrays.items()}}
    return {f"{name}.sha256": sha256(content).hexdigest() for name, content in contents.items()}
