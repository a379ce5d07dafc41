"""Named columns of a TSV, CSV, JSON Lines or Parquet file, as text. The form is told from the content."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from paribus.data.io.delimited import (
    DELIMITERS,
    QuoteError,
    is_filled,
    plain_rows,
    quoted_rows,
    split_line,
    tsv_is_quoted,
)
from paribus.data.io.errors import DataError
from paribus.data.io.text import decompressed, read_lines
from paribus.data.prepare.records import parse_json, parse_record, whole_characters
from paribus.data.tasks.catalog import Column
from paribus.data.tasks.spelling import fold

HEADER_WITHIN = 100  # lines

_ROW_NUMBER = ("idx", "index")
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|$))')


@dataclass
class Columns:
    path: Path
    unit: str = "line"  # what `places` count
    header: list[str] = field(default_factory=list)  # folded
    rows: list[tuple[str, ...]] = field(default_factory=list)  # the columns asked for, stripped
    places: list[int] = field(default_factory=list)  # where each row is in the file, from 1
    numbers: list[str] = field(default_factory=list)  # each row's own `idx` or `index`, if the file has either
    broken: list[tuple[int, str]] = field(default_factory=list)  # the place and the fault of what is not a row
    class_names: list[str] = field(default_factory=list)  # Hugging Face's, for the numbers in the last column
    notes: Counter[str] = field(default_factory=Counter)

    def where(self, place: int) -> str:
        return f"{self.path}, {self.unit} {place}"

    def use_header(self, names: Sequence[str], columns: Sequence[Column], where: str) -> list[int]:
        """The index of each column, and then of the row number if there is one."""
        self.header = [fold(name) for name in names]
        indices = []
        for column in columns:
            found = _matches(self.header, column)
            if len(found) > 1:
                found = [index for index in found if names[index].strip() in column] or found
            if not found:
                listed = ", ".join(name.strip()[:40] for name in names[:20]) or "none"
                raise DataError(f"{where}: there is no column {_spelled(column)}. The columns are: {listed}.")
            if len(found) > 1:
                raise DataError(f"{where}: {len(found)} columns are named `{names[found[0]]}`. Rename all but one.")
            indices += found
        return indices + _matches(self.header, _ROW_NUMBER)[:1]

    def skip_title(self, lines: Sequence[str]) -> None:
        if filled := sum(map(is_filled, lines)):
            self.notes["lines above the table skipped"] = filled

    def add(self, place: int, cells: list[str], width: int) -> None:
        self.rows.append(tuple(cells[:width]))
        self.numbers += cells[width:]
        self.places.append(place)


def read_table(path: Path, columns: Sequence[Column], implied_header: Sequence[str] = ()) -> Columns:
    with decompressed(path) as stream:
        content = stream.read(4)
        if content == b"PAR1":
            return _parquet(Columns(path, "row"), content + stream.read(), columns)
    head = list(islice(read_lines(path, Counter()), HEADER_WITHIN))
    first = next(filter(str.strip, head), None)
    if first is None:
        raise DataError(f"{path} is empty. Copy it again.")
    if first.startswith("version https://git-lfs"):
        raise DataError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    # A record that lost its start still has quotes, so it is not taken for a title.
    start = next((at for at, line in enumerate(head) if '"' in line or _JSON_START.match(line)), 0)
    if _JSON_START.match(first) or (parse_record(head[start]) and not any("\t" in line for line in head[:start])):
        return _json(Columns(path), head, start, columns)
    return _delimited(Columns(path), head, columns, implied_header)


def _matches(header: Sequence[str], column: Column) -> list[int]:
    """Where the first of the column's names that the header has stands in it."""
    name = next((name for name in map(fold, column) if name in header), None)
    return [index for index, found in enumerate(header) if found == name]


def _spelled(column: Column) -> str:
    return " or ".join(f"`{name}`" for name in column)


def _delimited(table: Columns, head: list[str], columns: Sequence[Column], implied_header: Sequence[str]) -> Columns:
    start, delimiter, names, has_header = _find_header(head, columns, implied_header)
    indices = table.use_header(names, columns, table.where(start + 1))
    table.skip_title(head[:start])

    quoted = delimiter != "\t" or tsv_is_quoted(islice(read_lines(table.path, Counter()), start, None), has_header)
    rows = (quoted_rows if quoted else plain_rows)(islice(read_lines(table.path, table.notes), start, None), delimiter)
    width = max(index for index, name in enumerate(names) if name.strip()) + 1
    heading = [names[index].strip() for index in indices]
    try:
        for before, cells in islice(rows, has_header, None):
            if not any(map(str.strip, cells)):
                continue
            if len(cells) < width or any(map(str.strip, cells[len(names) :])):
                table.broken.append((start + before + 1, f"expected {width} columns but found {len(cells)}"))
            elif (wanted := [cells[index].strip() for index in indices]) == heading and len(heading) > 1:
                table.notes["repeated headers skipped"] += 1
            else:
                table.add(start + before + 1, wanted, len(columns))
                if quoted and any("\n" in cell for cell in cells):  # which a stray quote can cause
                    table.notes["rows with a line break inside quotes"] += 1
    except QuoteError as error:
        raise error.explain(table.where(start + error.line + 1)) from None
    if quoted and delimiter == "\t" and width > 1:
        table.notes["rows read with CSV quoting, which every quote in the file follows"] = len(table.rows)
    return table


def _find_header(
    head: list[str], columns: Sequence[Column], implied_header: Sequence[str]
) -> tuple[int, str, Sequence[str], bool]:
    """The table's first line, its delimiter, its column names, and whether that line holds them."""
    candidates = [(start, each, split_line(line, each)) for start, line in enumerate(head) for each in DELIMITERS]
    candidates.sort(key=lambda each: (each[0], -len(each[2])))  # the delimiter that splits a line most goes first

    def found(cells: list[str]) -> int:
        header = [fold(cell) for cell in cells]
        return sum(bool(_matches(header, column)) for column in columns)

    if headers := [each for each in candidates if found(each[2]) == len(columns)]:
        # A title can be the name of the only text column. The true header then follows closely, and names more.
        near = (each for each in headers if each[0] <= headers[0][0] + 2)
        return *max(near, key=lambda each: sum(map(bool, each[2]))), True
    if implied_header and found(list(implied_header)) == len(columns):
        needed = [_matches(implied_header, column)[0] for column in columns]
        wide = (each for each in candidates if len(each[2]) >= len(implied_header))
        if rows := [each for each in wide if each[2][needed[0]].strip()]:
            # Commas in the text can also give enough cells, but then the one in the label's place is long.
            start, delimiter, _ = min(rows, key=lambda each: (each[0], len(each[2][needed[-1]])))
            return start, delimiter, implied_header, False
    # The likeliest header, for the message about the column that it lacks.
    return *max(candidates, key=lambda each: (found(each[2]), bool(each[2]))), True


def _json(table: Columns, head: list[str], start: int, columns: Sequence[Column]) -> Columns:
    table.skip_title(head[:start])
    lines = islice(read_lines(table.path, table.notes), start, None)
    if head[start].lstrip().startswith("["):
        text = "\n".join(lines)
        try:
            records = parse_json(text)
        except ValueError as error:
            raise DataError(f"Cannot read {table.path} as a JSON array: {error}.") from None
        table.unit = "record"
        return _records(table, enumerate(records, 1), columns)
    records = ((place, parse_record(line)) for place, line in enumerate(lines, start + 1) if line.strip())
    return _records(table, records, columns)


def _records(table: Columns, records: Iterable[tuple[int, Any]], columns: Sequence[Column]) -> Columns:
    """Records may differ in their fields. One that lacks a column is broken, unless they all do."""
    indices: dict[tuple[str, ...], list[int]] = {}
    lacking = None
    for place, record in records:
        if not isinstance(record, dict):
            table.broken.append((place, "this is not a JSON object"))
            continue
        if (names := tuple(record)) not in indices:
            try:
                indices[names] = table.use_header(names, columns, table.where(place))
            except DataError as error:
                lacking = lacking or error
                table.broken.append((place, f"the record needs the fields {', '.join(map(_spelled, columns))}"))
                continue
        table.add(place, _cells(table, place, [record[names[index]] for index in indices[names]]), len(columns))
    if lacking and not table.rows:
        raise lacking
    return table


def _parquet(table: Columns, content: bytes, columns: Sequence[Column]) -> Columns:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        schema = file.schema_arrow
        names = [schema.names[index] for index in table.use_header(schema.names, columns, str(table.path))]
        data = file.read(names, use_threads=False).to_pydict()
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise DataError(f"Cannot read {table.path} as Parquet: {error}. Check that it was copied whole.") from error
    for place, values in enumerate(zip(*(data[name] for name in names), strict=True), 1):
        table.add(place, _cells(table, place, values), len(columns))
    table.class_names = _class_names(schema.metadata, names[len(columns) - 1])
    return table


def _class_names(metadata: Any, column: str) -> list[str]:
    try:
        return [str(name) for name in json.loads(metadata[b"huggingface"])["info"]["features"][column]["names"]]
    except (KeyError, TypeError, ValueError):
        return []


def _cells(table: Columns, place: int, values: Iterable[Any]) -> list[str]:
    """Typed values as a CSV file would give them."""
    return [_cell(table, place, value) for value in values]


def _cell(table: Columns, place: int, value: Any) -> str:
    if isinstance(value, list | dict | bytes):
        raise DataError(f"{table.where(place)}: a column holds a {type(value).__name__}. Give text or a number.")
    text = "" if value is None or value != value else str(value).strip()  # pandas writes NaN for an empty cell
    text = re.sub("\r\n?", "\n", text) if "\r" in text else text
    return whole_characters(text)
