"""`metrics.jsonl`, and the same numbers for TensorBoard."""

import json
import math
import os
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from paribus.data.io.files import atomic_write, naming
from paribus.engine.runs.run_log import METRICS, column_of, read_log, whole_lines


class Metrics:
    def __init__(self, folder: Path, resumed_at: int) -> None:
        """Drops the lines after step `resumed_at`: those steps are about to run again."""
        self._path = path = folder / METRICS
        if path.exists():
            with path.open("rb") as old, atomic_write(path) as new:
                new.writelines(line for line in old if any(each["step"] <= resumed_at for each in whole_lines([line])))
        self._file = path.open("a")
        # Not `SummaryWriter`: its thread dies with a traceback on a full disk, and then `flush` may wait for ever.
        self._events = folder / "tensorboard" / f"events.out.tfevents.{time.time_ns()}"
        self._events.parent.mkdir(exist_ok=True)
        self._board = RecordWriter(self._events.open("ab", 0))
        self._show(file_version="brain.Event:2")
        self._show(step=resumed_at + 1, session_log=SessionLog(status=SessionLog.START))  # hides that step and later

    def write(self, step: int, **values: float) -> None:
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        with naming(self._path):
            print(json.dumps({"step": step, **dict.fromkeys(values), **finite}), file=self._file, flush=True)
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in finite.items()]
        self._show(step=step, summary=Summary(value=scalars))

    def take_over(self, folder: Path, until: int) -> None:
        """Another run's lines up to a step, apart from those of its checkpoints."""
        for values in read_log(folder):
            if values["step"] <= until and "checkpoint_s" not in values:
                self.write(values.pop("step"), **{key: math.nan if x is None else x for key, x in values.items()})

    def sync(self) -> None:
        """Call before a checkpoint, so that no crash leaves the log shorter than the run."""
        with naming(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with naming(self._events):
            self._board.close()
        with naming(self._path):
            self._file.close()

    def _show(self, **event: object) -> None:
        with naming(self._events):
            self._board.write(Event(wall_time=time.time(), **event).SerializeToString())


def read_column(folder: Path, name: str) -> list[tuple[int, float]]:
    return column_of(read_log(folder), name)


def has_saved(folder: Path) -> bool:
    """Whether the run's log tells of a checkpoint."""
    path = folder / METRICS
    return path.exists() and b'"checkpoint_s"' in path.read_bytes()
