"""Tables among a corpus's files: how they are told from prose, and the cells of their text column."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from paribus.data.io.delimited import (
    DELIMITERS,
    NO_DELIMITER,
    QuoteError,
    fits_quoting,
    is_filled,
    plain_rows,
    quoted_rows,
    split_line,
    tsv_is_quoted,
    wrapped_cells,
)
from paribus.data.io.errors import DataError
from paribus.data.io.text import read_lines
from paribus.data.prepare.records import TEXT, find_field

_TITLE_LINES = 10
_NAME = re.compile(r"[^.!?。।,;\t]{0,40}|\S{,39}\w")
_WORD = re.compile(r"\s*\w{1,40}\s*")
_NUMBER = re.compile(r"\s*-?\d[\d.,]*\s*")


@dataclass(frozen=True)
class Layout:
    first_line: str  # what stands above it is a title
    delimiter: str
    names: list[str]  # the first row's cells
    column: int | None  # of the text, if it can be read
    has_header: bool = True
    shows_quoting: bool = False  # in its first rows, if it has one column

    def refusal(self, path: Path, field: str | None) -> DataError:
        if name := find_field(self.names, field):
            return DataError(
                f"{path} is a table with a column `{name}`, but most rows do not have its {len(self.names)} cells. "
                f"Put quotes around cells that hold {self.delimiter!r}, or read it as prose with --form."
            )
        cells = ", ".join(repr(name.strip()[:20]) for name in self.names[:12])
        return DataError(
            f"{path} is a table with no column `{field or TEXT}`: it starts with {cells}. Name its column of text with "
            "--text-field, by number if it has no header. If it is prose, give its --form."
        )


def find_layout(path: Path, lines: Sequence[str], field: str | None) -> Layout | None:
    """None for prose. `field` is the text column's name, or its number from 1 in a table with no header."""
    starts = list(islice((at for at, line in enumerate(lines) if is_filled(line)), _TITLE_LINES))
    if not (field and field.isdecimal()):
        for start in starts:
            for delimiter in DELIMITERS:
                if layout := _headed(lines[start:], delimiter, field, start == starts[0]):
                    return layout
        for start in starts:
            if layout := _headed_column(path, lines[start:], field, start == starts[0]):
                return layout
    for delimiter in DELIMITERS:
        if sum(delimiter in line for line in lines) > 1 and (found := _regular(lines, delimiter)):
            start, names = found
            column = int(field) - 1 if field and field.isdecimal() and 0 < int(field) <= len(names) else None
            return Layout(lines[start], delimiter, names, column, has_header=False)
    return _other_column(path, lines[starts[0] :], field) if starts else None


class Column:
    """The text cells of a table whose layout has a column for them."""

    def __init__(self, path: Path, layout: Layout, encoding: str | None) -> None:
        self._path, self._layout, self._encoding = path, layout, encoding
        title = list(takewhile(lambda line: line != layout.first_line, read_lines(path, Counter(), encoding)))
        self._start, self._title_lines = len(title), sum(map(is_filled, title))
        if layout.delimiter == NO_DELIMITER:
            self._quoted = layout.shows_quoting or fits_quoting(self._lines(Counter()), NO_DELIMITER)
        else:
            self._quoted = layout.delimiter != "\t" or tsv_is_quoted(self._lines(Counter()), layout.has_header)

    def rows(self, notes: Counter[str]) -> Iterator[str]:
        layout = self._layout
        assert layout.column is not None
        notes["skipped lines above the table"] += self._title_lines
        rows = (quoted_rows if self._quoted else plain_rows)(self._lines(notes), layout.delimiter)
        try:
            for _, cells in islice(rows, layout.has_header, None):
                if not any(map(str.strip, cells)):
                    continue
                if not _fits(cells, layout.names):
                    notes["skipped rows with the wrong number of cells"] += 1
                elif layout.has_header and cells == layout.names:
                    notes["skipped repeated headers"] += 1
                else:
                    yield cells[layout.column]
        except QuoteError as error:
            raise error.explain(f"{self._path}, line {self._start + error.line + 1}") from None

    def _lines(self, notes: Counter[str]) -> Iterator[str]:
        return islice(read_lines(self._path, notes, self._encoding), self._start, None)


def _headed(lines: Sequence[str], delimiter: str, field: str | None, at_top: bool) -> Layout | None:
    """A table of several columns whose header is the first line, and names the text column."""
    names = split_line(lines[0], delimiter)
    if len(names) < 2 or not (name := find_field(names, field)) or not all(map(_NAME.fullmatch, names)):
        return None
    plainly_a_header = at_top and f"{delimiter} " not in lines[0]
    for rows in _readings(lines[1:], delimiter):
        # The lines may stop inside the last row's quotes.
        fitting = sum(_fits(cells, names) or (cells is rows[-1][1] and "\n" in cells[-1]) for _, cells in rows)
        if fitting > len(rows) / 2 or (plainly_a_header and not rows):
            return Layout(lines[0], delimiter, names, names.index(name))
    return Layout(lines[0], delimiter, names, None) if plainly_a_header else None


def _headed_column(path: Path, lines: Sequence[str], field: str | None, at_top: bool) -> Layout | None:
    """One column under the text's name. Prose can have the heading "Text" too, so that takes other evidence."""
    names = split_line(lines[0], NO_DELIMITER)
    if not (name := find_field(names, field)):
        return None
    quoted = wrapped_cells(lines[1:]) > 0
    if name == field or (at_top and (field or name == TEXT)) or quoted or _named_as_table(path):
        return Layout(lines[0], NO_DELIMITER, names, 0, shows_quoting=quoted)
    return None


def _other_column(path: Path, lines: Sequence[str], field: str | None) -> Layout | None:
    """One column under another name, or under none."""
    wrapped, headed = wrapped_cells(lines[1:]), bool(_WORD.fullmatch(lines[0].strip('"')))
    if (headed or wrapped) if _named_as_table(path) else (headed and wrapped > 2):
        names, column = split_line(lines[0], NO_DELIMITER), 0 if field == "1" else None
        return Layout(lines[0], NO_DELIMITER, names, column, has_header=False, shows_quoting=wrapped > 0)
    return None


def _named_as_table(path: Path) -> bool:
    return any(suffix.lower() in (".csv", ".tsv") for suffix in path.suffixes[-2:])


def _regular(lines: Sequence[str], delimiter: str) -> tuple[int, list[str]] | None:
    """The first row and its line, if nearly all rows have the same number of cells."""
    for rows in _readings(lines, delimiter):
        widths = Counter(len(cells) for _, cells in rows if sum(bool(cell.strip()) for cell in cells) > 1)
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        full = [row for row in rows if len(row[1]) == width and sum(bool(cell.strip()) for cell in row[1]) > 1]
        if len(full) < 2 or (title := rows.index(full[0])) >= _TITLE_LINES or len(full) < 0.8 * (len(rows) - title):
            continue
        if len(full) >= title and (delimiter == "\t" or _unlike_prose([cells for _, cells in full])):
            return full[0]
    return None


def _unlike_prose(rows: Sequence[list[str]]) -> bool:
    """Sentences can have equally many commas by chance, but then with spaces after them and no column of numbers."""
    first, *others = rows
    numeric = [
        sum(bool(_NUMBER.fullmatch(cell)) for cell in column) > 0.9 * len(others)
        for column in zip(*others, strict=True)
    ]
    if any(cell.startswith(" ") for cell in first):
        return numeric[0] or (any(numeric) and all(len(cell.split()) == 1 for cell in first))
    return any(numeric) or all(map(_NAME.fullmatch, first))


def _readings(lines: Sequence[str], delimiter: str) -> Iterator[list[tuple[int, list[str]]]]:
    """The rows that are not empty, each with its line: with quotes as text in a TSV, and with CSV quoting."""
    plain = [plain_rows(lines, delimiter)] if delimiter == "\t" else []
    for rows in (*plain, quoted_rows(lines, delimiter, strict=False)):
        try:
            yield [row for row in rows if any(map(str.strip, row[1]))]
        except QuoteError:
            continue


def _fits(cells: list[str], names: list[str]) -> bool:
    return len(cells) >= len(names) and not any(map(str.strip, cells[len(names) :]))
