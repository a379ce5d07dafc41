"""Named columns of a TSV, CSV, JSON or Parquet file, as text. The form is told from the content."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from paribus.data.io.delimited import BREAK_IN_QUOTES, Delimited, possible_tables
from paribus.data.io.errors import DataError
from paribus.data.io.rows import JsonArray, JsonLines, Parquet, RowFile, first_rows, is_filled
from paribus.data.io.text import read_lines
from paribus.data.tasks.catalog import Column
from paribus.data.tasks.spelling import fold

HEADER_WITHIN = 100  # lines

_ROW_NUMBER = ("idx", "index")


@dataclass
class Columns:
    file: RowFile
    header: list[str] = field(default_factory=list)  # folded
    rows: list[tuple[str, ...]] = field(default_factory=list)  # the columns asked for, stripped
    places: list[int] = field(default_factory=list)  # where each row is in the file, from 1
    numbers: list[str] = field(default_factory=list)  # each row's own `idx` or `index`, if the file has either
    broken: list[tuple[int, str]] = field(default_factory=list)  # the place and the fault of what is not a row
    joined: list[tuple[int, int, int]] = field(default_factory=list)  # as `Delimited.joined_rows` gives them
    class_names: list[str] = field(default_factory=list)  # Hugging Face's, for the numbers in the last column
    notes: Counter[str] = field(default_factory=Counter)

    def where(self, place: int) -> str:
        return self.file.where(place)


def read_table(path: Path, columns: Sequence[Column], implied_header: Sequence[str] = ()) -> Columns:
    file = Parquet.find(path) or _text_file(path, columns, implied_header)
    table = Columns(file)

    def pick(names: Sequence[str]) -> list[int]:
        indices = [_index(names, column) for column in columns]
        table.header = [fold(name) for name in names]
        if isinstance(file, Parquet):
            table.class_names = _class_names(file, names[indices[-1]])
        return indices + _matches(names, _ROW_NUMBER)[:1]

    for place, values in file.rows(pick, table.notes):
        if isinstance(values, str):
            table.broken.append((place, values))
            continue
        if not isinstance(file, Delimited):
            values = [_as_text(table, place, value) for value in values]
        cells = tuple(map(str.strip, values))
        table.rows.append(cells[: len(columns)])
        table.numbers += cells[len(columns) :]
        table.places.append(place)
    if isinstance(file, Delimited) and file.delimiter == "\t" and file.width > 1 and file.is_quoted:
        table.notes["rows read with CSV quoting, which every quote in the file follows"] = len(table.rows)
    if isinstance(file, Delimited) and (table.notes[BREAK_IN_QUOTES] or table.broken):
        table.joined = list(file.joined_rows())
    return table


def read_columns(path: Path) -> dict[str, list[str]]:
    """The cells of every named column. Broken rows are left out, and records must have the first one's fields."""
    file, names = Parquet.find(path) or _text_file(path, (), ()), list[str]()

    def pick(found: Sequence[str]) -> list[int]:
        names.extend(() if names else filter(str.strip, found))
        return [_index(found, (name,)) for name in names]

    rows = [values for _, values in file.rows(pick, Counter()) if not isinstance(values, str)]
    cells = ([("" if value is None else str(value)).strip() for value in column] for column in zip(*rows, strict=True))
    return dict(zip(map(str.strip, names), cells, strict=False))


def _text_file(path: Path, columns: Sequence[Column], implied_header: Sequence[str]) -> RowFile:
    head = first_rows(read_lines(path, Counter()))
    if not any(map(is_filled, head)):
        raise DataError(f"{path} is empty. Copy it again.")
    if re.match(r"\s*\[\s*(\{|$)", head[0]):
        return JsonArray(path)
    if json_lines := JsonLines.find(path, head):
        return json_lines
    if re.match(r'\s*\{\s*("|$)', head[0]):
        raise DataError(f"{path} is broken JSON, or one object. Write a record a line, or an array of records.")

    def found(names: Sequence[str]) -> int:
        return sum(bool(_matches(names, column)) for column in columns)

    tables = possible_tables(path, head, HEADER_WITHIN)
    if headed := [table for table in tables if found(table.names) == len(columns)]:
        # A title can be the name of the only text column. The true header then follows closely, and names more.
        near = head[head.index(headed[0].first_line) :][:3]
        return max((each for each in headed if each.first_line in near), key=lambda each: sum(map(bool, each.names)))
    if implied_header and found(implied_header) == len(columns):
        text, *_, label = (_index(implied_header, column) for column in columns)
        if rows := [each for each in tables if len(each.names) >= len(implied_header) and each.names[text].strip()]:
            # Commas in the text can also give enough cells, but then the one in the label's place is long.
            first = min(rows, key=lambda each: (head.index(each.first_line), len(each.names[label])))
            return replace(first, names=implied_header, has_header=False)
    return max(tables, key=lambda each: found(each.names))  # the likeliest header, for the message about what it lacks


def _matches(names: Sequence[str], column: Column) -> list[int]:
    """Where the first of the column's names that is among `names` stands there."""
    header = [fold(name) for name in names]
    name = next((name for name in map(fold, column) if name in header), None)
    return [index for index, found in enumerate(header) if found == name]


def _index(names: Sequence[str], column: Column) -> int:
    found = _matches(names, column)
    found = [index for index in found if names[index].strip() in column] or found
    if not found:
        spelled, listed = "` or `".join(column), ", ".join(name.strip()[:40] for name in names[:20]) or "none"
        raise DataError(f"there is no column `{spelled}`. The columns are: {listed}")
    if len(found) > 1:
        raise DataError(f"{len(found)} columns are named `{names[found[0]]}`. Rename all but one")
    return found[0]


def _class_names(file: Parquet, column: str) -> list[str]:
    with file.opened() as parquet:
        metadata = parquet.schema_arrow.metadata
    try:
        return [str(name) for name in json.loads(metadata[b"huggingface"])["info"]["features"][column]["names"]]
    except (KeyError, TypeError, ValueError):
        return []


def _as_text(table: Columns, place: int, value: Any) -> str:
    """A typed value as a CSV file would give it."""
    if isinstance(value, list | dict):
        raise DataError(f"{table.where(place)}: a column holds a {type(value).__name__}. Give text or a number.")
    text = "" if value is None or value != value else str(value)  # pandas writes NaN for an empty cell
    return text.replace("\r\n", "\n").replace("\r", "\n")
