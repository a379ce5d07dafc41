"""`metrics.jsonl`, and the same numbers for TensorBoard."""

import json
import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from paribus.data.io.files import atomic_write, naming

METRICS = "metrics.jsonl"

LogLine = dict[str, Any]

_BLOCKS, _BLOCK_BYTES, _TAIL_BYTES = 16, 1 << 12, 1 << 14


class Metrics:
    def __init__(self, folder: Path, resumed_at: int) -> None:
        """Drops the lines after step `resumed_at`: those steps are about to run again."""
        self._path = path = folder / METRICS
        if path.exists():
            with path.open("rb") as old, atomic_write(path) as new:
                new.writelines(line for line in old if any(each["step"] <= resumed_at for each in _parsed([line])))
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


def read_log(folder: Path) -> list[LogLine]:
    path = folder / METRICS
    return _parsed(path.read_bytes().splitlines(keepends=True)) if path.exists() else []


def sample_log(folder: Path) -> list[LogLine]:
    """The last lines, after stretches from all over the log. It takes the same time however long that is."""
    path = folder / METRICS
    if not path.exists() or (tail := path.stat().st_size - _TAIL_BYTES) <= _BLOCKS * _BLOCK_BYTES:
        return read_log(folder)
    with path.open("rb") as file:
        places = [*((_BLOCK_BYTES, tail * block // _BLOCKS) for block in range(_BLOCKS)), (2 * _TAIL_BYTES, tail)]
        blocks = [os.pread(file.fileno(), size, offset) for size, offset in places]
    return _parsed(line for block in blocks for line in block.splitlines(keepends=True))


def column_of(lines: Iterable[LogLine], name: str) -> list[tuple[int, float]]:
    """The steps that logged a finite `name`, with its values."""
    return [(line["step"], line[name]) for line in lines if line.get(name) is not None]


def read_column(folder: Path, name: str) -> list[tuple[int, float]]:
    return column_of(read_log(folder), name)


def has_saved(folder: Path) -> bool:
    """Whether the run's log tells of a checkpoint."""
    path = folder / METRICS
    return path.exists() and b'"checkpoint_s"' in path.read_bytes()


def _parsed(lines: Iterable[bytes]) -> list[LogLine]:
    """Without those that are cut, as by a kill."""
    found = []
    for line in lines:
        with suppress(ValueError, KeyError, TypeError):
            if line.endswith(b"\n") and (values := json.loads(line))["step"] >= 0:
                found.append(values)
    return found
