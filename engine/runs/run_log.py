"""Reading `metrics.jsonl`."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

METRICS = "metrics.jsonl"

LogLine = dict[str, Any]

_BLOCKS, _BLOCK_BYTES, _TAIL_BYTES = 16, 1 << 12, 1 << 14


def read_log(folder: Path) -> list[LogLine]:
    path = folder / METRICS
    return whole_lines(path.read_bytes().splitlines(keepends=True)) if path.exists() else []


def sample_log(folder: Path) -> list[LogLine]:
    """The last lines, after stretches from all over the log. It takes the same time however long that is."""
    path = folder / METRICS
    if not path.exists() or (tail := path.stat().st_size - _TAIL_BYTES) <= _BLOCKS * _BLOCK_BYTES:
        return read_log(folder)
    with path.open("rb") as file:
        places = [*((_BLOCK_BYTES, tail * block // _BLOCKS) for block in range(_BLOCKS)), (2 * _TAIL_BYTES, tail)]
        blocks = [os.pread(file.fileno(), size, offset) for size, offset in places]
    return whole_lines(line for block in blocks for line in block.splitlines(keepends=True))


def column_of(lines: Iterable[LogLine], name: str) -> list[tuple[int, float]]:
    """The steps that logged a finite `name`, with its values."""
    return [(line["step"], line[name]) for line in lines if line.get(name) is not None]


def whole_lines(lines: Iterable[bytes]) -> list[LogLine]:
    """Without those that are cut, as by a kill."""
    found = []
    for line in lines:
        with suppress(ValueError, KeyError, TypeError):
            if line.endswith(b"\n") and (values := from_json(line))["step"] >= 0:
                found.append(values)
    return found
