"""Run commands within a time limit, and leave none of their processes behind to hold a GPU."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from paribus.engine.cli.exits import STOPPED


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    commands: Sequence[Sequence[str | Path]]  # they run until one fails
    result: Callable[[], Any] = lambda: None  # reads what they wrote, and raises if that is wrong
    grace: float = 3.0  # a command is interrupted this many seconds before the deadline, and then killed


def run_stage(stage: Stage, deadline: float) -> dict[str, Any]:
    """It is over when `time.monotonic()` reaches the deadline."""
    started, status, result = time.monotonic(), "passed", None
    with tempfile.TemporaryFile("a+", buffering=1, encoding="utf-8", errors="replace") as log:
        try:
            for command in stage.commands:
                log.write(f"$ {shlex.join(map(str, command))}\n")
                if (code := _run(command, log, deadline, stage.grace)) not in (0, STOPPED):
                    raise ChildProcessError(f"the exit status is {code}")
            result = stage.result()
        except subprocess.TimeoutExpired:
            status = "timed out"
        except Exception as error:  # whatever went wrong belongs in the report
            status = "failed"
            log.write(f"\n{type(error).__name__}: {error}\n")
        log.seek(0)
        seconds = round(time.monotonic() - started, 1)
        return {"name": stage.name, "status": status, "seconds": seconds, "result": result, "output": log.read()}


def _run(command: Sequence[str | Path], log: IO[str], deadline: float, grace: float) -> int:
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, start_new_session=True
    )
    try:
        return process.wait(deadline - grace - time.monotonic())
    finally:
        groups = _groups_under(process.pid)
        for number, patience in ((signal.SIGINT, 0.9 * grace), (signal.SIGKILL, 0.1 * grace)):
            for group in groups:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(patience)


def _groups_under(leader: int) -> set[int]:
    """Its process group and those of its descendants, since torchrun gives each rank a group of its own."""
    children: dict[int, list[tuple[int, int]]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # it has just ended
            parent, group = map(int, (path / "stat").read_bytes().rpartition(b")")[2].split()[1:3])
            children.setdefault(parent, []).append((int(path.name), group))
    family = [(leader, leader)]
    for member, _ in family:
        family += children.pop(member, [])
    return {group for _, group in family}
