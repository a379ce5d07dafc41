"""A run's folder."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from paribus.data.io.files import PARTIAL, write_text
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.versioned import NewerFormat, read_versioned
from paribus.engine.runs.checkpoint import MANIFEST, Checkpoints
from paribus.engine.runs.metrics import has_saved
from paribus.engine.runs.record import Record
from paribus.engine.runs.status_files import ERROR, take, write_status

Status = Literal["running", "stopped", "finished", "failed"]

RECORD, STOP, _LOCK = "run.json", "STOP", ".lock"
_BEFORE_RECORD = {_LOCK, STOP, ERROR, RECORD + PARTIAL}


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._way_out = f"move {path} away to train it anew"  # which also suits a unit of a study
        self.checkpoints = Checkpoints(path / "checkpoints", self._way_out)
        self._lock = FileLock(path / _LOCK)

    def exists(self) -> bool:
        return (self.path / RECORD).is_file() or any((path / MANIFEST).is_file() for path in self.checkpoints.paths())

    def record(self) -> Record | None:
        """None for a folder in which a run may start. Refuses one that holds anything else."""
        try:
            return read_versioned(self.path / RECORD, Record)
        except UserError as error:
            # Every checkpoint has a copy.
            if not isinstance(error, NewerFormat) and self.exists() and self.checkpoints.paths():
                checkpoint = self.checkpoints.newest(lambda _: None, weights_only=True)
                return checkpoint.manifest.run if checkpoint else None
            if (self.path / RECORD).exists():
                raise
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give --out a new or empty folder, or a run to resume.")
        if self.path.exists() and {file.name for file in self.path.iterdir()} - _BEFORE_RECORD:
            raise UserError(f"{self.path} holds files and no {RECORD}. Give --out a new or empty folder, or a run.")
        return None

    def check_never_saved(self) -> None:
        """For a run that has no checkpoint."""
        if has_saved(self.path):
            raise UserError(
                f"The checkpoints of {self.path} are gone, and starting over would erase its log. "
                f"Restore them, or {self._way_out}."
            )

    def settings(self) -> Settings | None:
        return record.settings if (record := self.record()) else None

    def claim(self) -> None:
        """The lock dies with its process, so a killed run can be resumed at once."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            take(self._lock)
        except Timeout:
            raise UserError(
                f"Another process is training {self.path}. Stop it first, or use another --out. "
                f"If none is, the file system lacks `flock`: delete {self.path / _LOCK}."
            ) from None

    def close(self) -> None:
        self._lock.release()

    def begin(self, record: Record, tokenizer: Tokenizer) -> None:
        write_text(self.path / RECORD, record.model_dump_json(indent=2) + "\n")
        tokenizer.save(self.path)
        write_status(self.path, "running")

    def end(self, status: Status) -> None:
        (self.path / STOP).unlink(missing_ok=True)
        with suppress(OSError):  # on a full disk, the error that ended the run matters more
            write_status(self.path, status)
