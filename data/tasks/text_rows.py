"""Texts whose results go back to the user row by row, so that no row may be lost in silence."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import dropwhile
from pathlib import Path

from paribus.data.io.delimited import Delimited
from paribus.data.io.errors import DataError
from paribus.data.io.text import read_lines
from paribus.data.tasks.tables import Columns, read_table
from paribus.data.tasks.text_forms import TEXT_COLUMN, is_table


def to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


def read_texts(
    path: Path,
    columns: Sequence[Sequence[str]] | None = None,
    say: Callable[[str], None] = to_stderr,
    usual: Sequence[Sequence[str]] = (TEXT_COLUMN,),
) -> list[tuple[str, ...]]:
    """Each row of a table, or each line of plain text, empty ones too.

    A column is given by the names that it may go by. To ask for `columns` is to say that the file is a table.
    """
    _require_file(path)
    if not columns and len(usual) == 1 and not is_table(path, usual[0]):
        notes = Counter[str]()
        texts: list[tuple[str, ...]] = [(line.strip(),) for line in read_lines(path, notes)]
        notes["empty lines, each of which gets a result too"] = texts.count(("",))
        _tell(path, +notes, say)
    else:
        table = read_whole_table(path, columns or usual, say)
        texts = table.rows
        if isinstance(table.file, Delimited) and len(table.file.names) == 1:  # where pandas quotes an empty text
            texts = [("",) if row == ('""',) else row for row in texts]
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


def _empty_rows(file: Delimited) -> int:
    """Those that shift a later row. A one-column table cannot tell them from empty texts."""
    lines = dropwhile(lambda line: line != file.first_line, read_lines(file.path, Counter()))
    filled = bytes(any(map(str.strip, cells)) for _, cells in file.split(lines, file.is_quoted, 1))
    return filled.rstrip(b"\0").count(0)


def _tell(path: Path, notes: Counter[str], say: Callable[[str], None]) -> None:
    for note, count in notes.items():
        say(f"{path}: {note}: {count:,}.")
