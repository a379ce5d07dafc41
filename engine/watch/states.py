"""How far some work has come, and whether anyone is at it."""

import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from paribus.engine.core.display import scaled
from paribus.engine.runs.status_files import ERROR, HOST, STATUS, is_held, read_note

ACTIVE = ("running", "unconfirmed")

_QUIET_S = 900  # after which a job on another machine, whose lock is free, counts as killed


@dataclass
class WorkState:
    """None stands for what is not known, or does not apply."""

    name: str
    kind: str
    description: str = ""
    state: str = "waiting"
    done: int = 0  # steps, runs, pairs or units that will not be repeated
    total: int | None = None
    step: int | None = None  # the last that a run logged
    loss: float | None = None
    tokens_per_s: float | None = None
    mfu: float | None = None
    seconds_each: float | None = None  # for one step, run or pair
    seconds_left: float | None = None
    jobs: int = 0  # processes that are seen to work on it; the ranks of a run count as one
    error: str | None = None
    warning: str | None = None
    note: str | None = None
    command: str | None = None  # with which a study goes on
    units: list["WorkState"] = field(default_factory=list)

    def look_at(self, folder: Path, locks: Iterable[Path]) -> None:
        """Finds its state. A folder that says `running` is believed only while someone holds one of its locks."""
        before = read_note(folder / STATUS)
        held = [is_held(lock) for lock in locks]
        word, self.jobs = read_note(folder / STATUS), held.count(True)
        if self.jobs or (word == "running" and before != word):
            self.state = "running"
        elif word != "finished" and (error := read_note(folder / ERROR)):
            self.state, self.error = "failed", error
        elif word == "running":
            self._doubt(folder, is_blind=None in held)
        else:
            self.state = word or "waiting"

    def _doubt(self, folder: Path, is_blind: bool) -> None:
        host = read_note(folder / HOST) or socket.gethostname()
        if is_blind:
            self.state, self.note = "unconfirmed", "Its lock cannot be read from here."
        elif host != socket.gethostname() and (quiet := time.time() - _last_write(folder)) < _QUIET_S:
            self.state = "unconfirmed"
            self.note = f"It began on {host}, and last wrote {max(quiet, 0):.0f} s ago. Its lock is not seen here."
        else:
            self.state, self.note = "killed", 'It says "running", but no process holds its lock.'


def duration(seconds: float) -> str:
    return scaled(seconds, {"s": 1, "min": 60, "h": 3600, "days": 86400})


def _last_write(folder: Path) -> float:
    times = [0.0]
    for path in (*folder.iterdir(), *folder.glob("units/*/*")):
        with suppress(OSError):  # it was renamed just now
            times.append(path.stat().st_mtime)
    return max(times)
