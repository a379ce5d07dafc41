"""Rows of CSV and TSV files. In CSV, quotes wrap a cell. In TSV they are text, unless a program put them there.

The sniffers of CleverCSV and DuckDB guess from a sample. They misread GLUE's quotes, late quotes and single columns.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.io.rows import DELIMITERS, Pick, Row, RowFile, first_rows, is_filled
from paribus.data.io.text import MAX_LINE

Cells = tuple[int, list[str]]  # the number of a row's first line, and its cells

BREAK_IN_QUOTES = "rows with a line break inside quotes"
NO_DELIMITER = "\ud800"  # of a table with one column: no decoded text holds half a surrogate pair

_WRAPPED = re.compile(r'(?<![^\t])"([^"]*(?:""[^"]*)*)"(?![^\t])')

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


@dataclass(frozen=True)
class Delimited(RowFile):
    delimiter: str = ","
    has_header: bool = True

    kind = "table"

    def rows(self, pick: Pick, notes: Counter[str]) -> Iterator[Row]:
        start, lines = self._below_title(notes)
        indices = self._pick_columns(pick, self.where(start))
        width, quoted = self.width, self.is_quoted
        header = [name.strip() for name in self.names[:width]]
        # A task's only column may hold its own name as a text.
        may_repeat = self.has_header and (len(self.names) > 1 or self.delimiter == NO_DELIMITER)
        for place, cells in islice(self.split(lines, quoted, start), self.has_header, None):
            if not any(map(str.strip, cells)):
                continue
            if len(cells) != width and not self.fits(cells):
                yield place, f"expected {width} columns but found {len(cells)}"
            elif may_repeat and header[0] in cells[0] and [cell.strip() for cell in cells[:width]] == header:
                notes["skipped repeated headers"] += 1
            else:
                if quoted and "\n" in "".join(cells):  # which a stray quote can cause
                    notes[BREAK_IN_QUOTES] += 1
                yield place, [cells[index] for index in indices]

    def joined_rows(self) -> Iterator[tuple[int, int, int]]:
        """Rows whose lines mostly look like rows: the first line of each, its last, and how many look so."""
        start, lines = self._below_title(Counter())
        for place, cells in self.split(lines, self.is_quoted, start):
            own = self.delimiter.join(cells).split("\n")
            filled = list(filter(is_filled, own))
            whole = sum(self.fits(line.split(self.delimiter)) for line in filled)
            if whole > max(1, len(filled) / 2):
                yield place, place + len(own) - 1, whole

    def split(self, lines: Iterable[str], quoted: bool, start: int, strict: bool = True) -> Iterator[Cells]:
        """Unless `strict`, nothing is refused or trimmed."""
        if quoted:
            return self._split_quoted(lines, start, strict)
        return enumerate(map(str.split, lines, repeat(self.delimiter)), start)

    def _split_quoted(self, lines: Iterable[str], start: int, strict: bool) -> Iterator[Cells]:
        ended = (line + "\n" for line in lines)
        reader, place = csv.reader(ended, delimiter=self.delimiter, skipinitialspace=strict, strict=strict), start
        try:
            for cells in reader:
                yield place, cells
                place = start + reader.line_num
        except csv.Error:
            if strict:
                raise DataError(
                    f"{self.where(place)}: a quote opens a cell but does not close it. "
                    "Wrap the whole cell in quotes and double those inside it, or separate the columns by tabs."
                ) from None

    def fits(self, cells: Sequence[str]) -> bool:
        return len(cells) >= self.width and not any(map(str.strip, cells[len(self.names) :]))

    @cached_property
    def width(self) -> int:
        """Less the empty columns that a spreadsheet leaves at the end."""
        return max(index for index, name in enumerate(self.names, 1) if name.strip())

    @cached_property
    def is_quoted(self) -> bool:
        _, lines = self._below_title(Counter())
        if self.delimiter == "\t":
            return _tsv_is_quoted(lines, self.has_header)
        if self.delimiter == NO_DELIMITER:
            try:
                deque(self.split(lines, quoted=True, start=1), maxlen=0)
            except DataError:  # a fault only if the first rows show quoting
                return wrapped_cells(first_rows(self._below_title(Counter())[1])[1:]) > 0
        return True


def possible_tables(
    path: Path, head: Sequence[str], within: int, delimiters: str = DELIMITERS, encoding: str | None = None
) -> list[Delimited]:
    """Each of the first lines as a header, with each delimiter. The one that splits it most comes first."""
    tables = []
    for line in islice(filter(is_filled, head), within):
        shown = line.replace("\0", " ")  # which Python 3.10's reader refuses
        cells = {each: next(csv.reader([shown], delimiter=each, skipinitialspace=True)) for each in delimiters}
        widest = sorted(delimiters, key=lambda each: -len(cells[each]))
        tables += [Delimited(path, cells[delimiter], line, encoding, delimiter) for delimiter in widest]
    return tables


def wrapped_cells(lines: Iterable[str]) -> int:
    """How many cells of a single column a program wrapped in quotes. 0 if any quote is text, or none was needed."""
    *rows, unclosed = _balanced(lines)  # the lines may stop inside the last cell
    cells = [_WRAPPED.fullmatch(row) for row in rows if '"' in row]
    if not all(cells) or unclosed[:1] not in ("", '"'):
        return 0
    wrapped, bare = "".join(cell[1] for cell in cells if cell), "".join(row for row in rows if '"' not in row)
    needed = any(mark in wrapped and mark not in bare for mark in DELIMITERS + '"\n')
    return len(cells) if needed or not bare.strip() else 0


def _tsv_is_quoted(lines: Iterable[str], header: bool) -> bool:
    """Whether a program wrapped cells in quotes: every quote fits that reading, and some cell needed wrapping."""
    needed = wrapped_comma = bare_comma = False
    for number, row in enumerate(_balanced(lines)):
        if '"' not in row:
            bare_comma = bare_comma or "," in row
            continue
        wrapped, bare = "".join(_WRAPPED.findall(row)), _WRAPPED.sub("", row)
        if '"' in bare:
            return False
        # A quote that opens one row's text and one that ends a later row's look like one long cell.
        if "\n" in row and {line.count("\t") for line in row.split("\n") if line} == {bare.count("\t")} != {0}:
            return False
        needed = needed or (header and number == 0) or bool(re.search('["\t\n]', wrapped))
        wrapped_comma, bare_comma = wrapped_comma or "," in wrapped, bare_comma or "," in bare
    return needed or (wrapped_comma and not bare_comma)  # Excel wraps every cell that holds a comma


def _balanced(lines: Iterable[str]) -> Iterator[str]:
    """Lines, joined while a quote is open."""
    pending: list[str] = []
    quotes = 0
    for line in lines:
        pending.append(line)
        quotes += line.count('"')
        if quotes % 2 == 0:
            yield "\n".join(pending)
            pending.clear()
    yield "\n".join(pending)
