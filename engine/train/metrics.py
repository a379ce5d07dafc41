"""`metrics.jsonl`, and the same numbers for TensorBoard."""

import json
import math
import os
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from paribus.data.files import atomic_write

METRICS = "metrics.jsonl"


class Metrics:
    def __init__(self, folder: Path, resumed_at: int) -> None:
        """Drops the lines after step `resumed_at`: those steps are about to run again."""
        path = folder / METRICS
        if path.exists():
            with path.open("rb") as old, atomic_write(path) as new:
                new.writelines(line for line in old if _step_of(line) <= resumed_at)
        self._file = path.open("a")
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_at + 1, flush_secs=30)

    def write(self, step: int, **values: float) -> None:
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        print(json.dumps({"step": step, **dict.fromkeys(values), **finite}), file=self._file, flush=True)
        for name, value in finite.items():
            self._board.add_scalar(name, value, step)

    def sync(self) -> None:
        """Call before a checkpoint, so that no crash leaves the log shorter than the run."""
        os.fsync(self._file.fileno())
        self._board.flush()

    def close(self) -> None:
        self._board.close()
        self._file.close()


def read_column(folder: Path, name: str) -> list[tuple[int, float]]:
    """The steps that logged a finite `name`, with its values."""
    path = folder / METRICS
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    records = (json.loads(line) for line in lines if math.isfinite(_step_of(line)))
    return [(record["step"], record[name]) for record in records if record.get(name) is not None]


def has_saved(folder: Path) -> bool:
    """Whether the run's log tells of a checkpoint."""
    path = folder / METRICS
    return path.exists() and b'"checkpoint_s"' in path.read_bytes()


def _step_of(line: bytes) -> float:
    """Infinite for a line that a kill cut short."""
    try:
        return float(json.loads(line)["step"]) if line.endswith(b"\n") else math.inf
    except (ValueError, KeyError, TypeError):
        return math.inf
