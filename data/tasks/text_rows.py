"""Texts whose results go back to the user row by row, so that no row may be lost in silence."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import dropwhile
from pathlib import Path

from paribus.data.io.delimited import Delimited, possible_tables
from paribus.data.io.errors import DataError
from paribus.data.io.rows import JsonLines, Parquet, first_rows
from paribus.data.io.text import read_lines
from paribus.data.tasks.spelling import fold
from paribus.data.tasks.tables import Columns, read_table

TEXT_COLUMN = ("text", "sentence")

_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson"}


def to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


def read_texts(
    path: Path, columns: Sequence[Sequence[str]] | None = None, say: Callable[[str], None] = to_stderr
) -> list[tuple[str, ...]]:
    """Each row of a table, or each line of plain text, empty ones too. `columns` has the names that each may go by."""
    columns = columns or [TEXT_COLUMN]
    _require_file(path)
    if len(columns) == 1 and not _is_table(path, columns[0]):
        notes = Counter[str]()
        texts: list[tuple[str, ...]] = [(line.strip(),) for line in read_lines(path, notes)]
        notes["empty lines, each of which gets a result too"] = texts.count(("",))
        _tell(path, +notes, say)
    else:
        table = read_whole_table(path, columns, say)
        texts = table.rows
        if isinstance(table.file, Delimited) and (empty := _empty_rows(table.file)):
            say(f"warning: {path}: rows in which every cell is empty get no result: {empty:,}.")
    if not any(map(any, texts)):
        raise DataError(f"{path} holds no text.")
    return texts


def read_whole_table(path: Path, columns: Sequence[Sequence[str]], say: Callable[[str], None]) -> Columns:
    """It has at least one row, and none that is broken."""
    _require_file(path)
    table = read_table(path, [tuple(column) for column in columns])
    if table.broken:
        place, cause = table.broken[0]
        raise DataError(f"{table.where(place)}: {cause}. Mend it: leaving out a row would change the results.")
    if not table.rows:
        raise DataError(f"{path} has no rows below its header.")
    for first, last, rows in table.joined[:5]:
        say(f"warning: {path}, lines {first} to {last} are one row, but look like {rows:,}. Check their quotes.")
    _tell(path, table.notes, say)
    return table


def _require_file(path: Path) -> None:
    if not path.is_file():
        found = "is a folder or a pipe" if path.exists() else "does not exist"
        raise DataError(f"{path} {found}. Give a file.")


def _is_table(path: Path, names: Sequence[str]) -> bool:
    """Prose has commas too. So it takes a table's suffix, records, a header of several names, or tabs in most lines."""
    if _TABLE_SUFFIXES.intersection(map(str.lower, path.suffixes[-2:])) or Parquet.find(path):
        return True
    head = first_rows(read_lines(path, Counter()))
    headers = [set(map(fold, table.names)) - {""} for table in possible_tables(path, head, within=1)]
    has_header = any(len(header) > 1 and header & {*map(fold, names)} for header in headers)
    tabs = Counter(line.strip().count("\t") for line in filter(str.strip, head))
    return has_header or bool(JsonLines.find(path, head)) or tabs.total() - tabs[0] > max(1, tabs[0])


def _empty_rows(file: Delimited) -> int:
    """Those that shift a later row. A one-column table cannot tell them from empty texts."""
    lines = dropwhile(lambda line: line != file.first_line, read_lines(file.path, Counter()))
    filled = bytes(any(map(str.strip, cells)) for _, cells in file.split(lines, file.is_quoted, 1))
    return filled.rstrip(b"\0").count(0)


def _tell(path: Path, notes: Counter[str], say: Callable[[str], None]) -> None:
    for note, count in notes.items():
        say(f"{path}: {note}: {count:,}.")
