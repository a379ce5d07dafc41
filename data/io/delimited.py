"""Cells of TSV and CSV lines. In CSV, quotes wrap a cell. In TSV they are text, unless a program put them there."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator

from paribus.data.io.errors import DataError
from paribus.data.io.text import MAX_LINE

DELIMITERS = "\t,;|"
NO_DELIMITER = "\ud800"  # of a table with one column: no decoded text holds half a surrogate pair

_WRAPPED = re.compile(r'(?<![^\t])"([^"]*(?:""[^"]*)*)"(?![^\t])')


class QuoteError(ValueError):
    def __init__(self, line: int) -> None:
        self.line = line

    def explain(self, where: str) -> DataError:
        return DataError(
            f"{where}: a quote opens a cell but does not close it. "
            "Wrap the whole cell in quotes and double those inside it, or separate the columns by tabs."
        )


def is_filled(line: str) -> bool:
    """A spreadsheet saves an empty row as its delimiters."""
    return bool(line.strip(DELIMITERS + " "))


def split_line(line: str, delimiter: str) -> list[str]:
    """The cells of a line that may be a header or a title, so nothing about it is an error."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def plain_rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    return enumerate(line.split(delimiter) for line in lines)


def quoted_rows(lines: Iterable[str], delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the number of lines before it. Unless `strict`, nothing is refused or trimmed."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=strict, strict=strict)
    before = 0
    try:
        for cells in reader:
            yield before, cells
            before = reader.line_num
    except csv.Error:
        raise QuoteError(before) from None


def tsv_is_quoted(lines: Iterable[str], header: bool) -> bool:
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


def wrapped_cells(lines: Iterable[str]) -> int:
    """How many cells of a single column a program wrapped in quotes. 0 if any quote is text, or none was needed."""
    *rows, unclosed = _balanced(lines)  # the lines may stop inside the last cell
    cells = [_WRAPPED.fullmatch(row) for row in rows if '"' in row]
    if not all(cells) or unclosed[:1] not in ("", '"'):
        return 0
    wrapped, bare = "".join(cell[1] for cell in cells if cell), "".join(row for row in rows if '"' not in row)
    needed = any(mark in wrapped and mark not in bare for mark in DELIMITERS + '"\n')
    return len(cells) if needed or not bare.strip() else 0


def fits_quoting(lines: Iterable[str], delimiter: str) -> bool:
    try:
        deque(quoted_rows(lines, delimiter), maxlen=0)
    except QuoteError:
        return False
    return True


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
