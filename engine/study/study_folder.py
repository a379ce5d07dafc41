"""A study's folder. Any number of processes may share it."""

from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from paribus.data.io.files import PARTIAL, write_text
from paribus.engine.config.settings import Attention, Precision, Settings, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.versioned import read_versioned
from paribus.engine.runs.run import STOP

RECORD, FILE, _LOCK = "study.json", "study.yaml", ".lock"


class Choices(BaseModel, frozen=True):
    """Made once, so that no unit differs from another by the machine that it happened to get."""

    precision: Precision
    attention: Attention

    def applied_to(self, settings: Settings) -> Settings:
        left_open = {f"train.{key}": value for key, value in self if getattr(settings.train, key) == "auto"}
        return updated(settings, left_open)


class _Record(BaseModel, frozen=True):
    format: Literal["paribus-study"] = "paribus-study"
    version: int = 1
    choices: Choices | None = None  # until the first unit runs


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.units, self.report, self.submissions = path / "units", path / "report", path / "submissions"
        self.corpora = path / "corpora"  # those that factors and systems ask for
        self.tensorboard = path / "tensorboard"

    def choices(self) -> Choices | None:
        """Refuses a folder that holds anything but a study."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out a new or empty folder, or a study to go on with.")
        # One listing, because another process may be writing the record right now.
        names = {file.name for file in self.path.iterdir()} if self.path.exists() else set()
        if RECORD in names:
            return read_versioned(self.path / RECORD, _Record).choices
        if names - {_LOCK, STOP, FILE, RECORD + PARTIAL}:
            raise UserError(f"{self.path} holds files and no {RECORD}. Give --out a new or empty folder, or a study.")
        return None

    def claim(self, choices: Choices | None = None) -> Choices | None:
        """Make the folder a study's. Returns the choices that hold: those of whoever came first."""
        self.choices()
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock():
            record = _Record(choices=self.choices() or choices)
            write_text(self.path / RECORD, record.model_dump_json(indent=2) + "\n")
            self.units.mkdir(exist_ok=True)
        return record.choices

    def lock(self, name: str | None = None) -> FileLock:
        """Of the folder's own files, or of one piece of work. It dies with its process."""
        return FileLock(self.units / f".{name}{_LOCK}" if name else self.path / _LOCK)
