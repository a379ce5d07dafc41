"""How a table among a corpus's files is told from prose."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from paribus.data.io.delimited import NO_DELIMITER, Cells, Delimited, possible_tables, wrapped_cells
from paribus.data.io.errors import DataError
from paribus.data.io.rows import DELIMITERS, is_filled
from paribus.data.prepare.overrides import Reading
from paribus.data.prepare.records import TEXT, find_field

_TITLE_LINES = 10
_NAME = re.compile(r"[^.!?。।,;\t]{0,40}|\S{,39}\w")
_WORD = re.compile(r'"*\s*\w{1,40}\s*"*')
_NUMBER = re.compile(r"\s*-?\d[\d.,]*\s*")


class UnreadTableError(DataError):
    """The file looks like a table, but no column of text can be read from it."""


def find_table(path: Path, head: list[str], reading: Reading) -> Delimited | None:
    """None for prose. The columns of a table with no header are named by their numbers, from 1."""
    field = reading.text_field
    if not (tables := possible_tables(path, head, _TITLE_LINES, DELIMITERS + NO_DELIMITER, reading.encoding)):
        return None
    if not (field and field.isdecimal()):
        named = [table for table in tables if find_field(table.names, field)]
        wide = (table for table in named if len(table.names) > 1 and _is_header(table, head, field))
        single = (table for table in named if table.delimiter == NO_DELIMITER and _is_heading(table, head, field))
        if headed := next(chain(wide, single), None):
            return headed
    at_top = {table.delimiter: table for table in tables if _at_top(table, head)}
    regular = (_regular(at_top[each], head) for each in DELIMITERS if sum(each in line for line in head) > 1)
    if not (found := next(filter(None, regular), None) or _other_column(at_top[NO_DELIMITER], head)):
        return None
    numbers = [str(number) for number in range(1, len(found.names) + 1)]
    if field in numbers:
        return replace(found, names=numbers, has_header=False)
    cells = ", ".join(repr(name.strip()[:20]) for name in found.names[:12])
    raise UnreadTableError(
        f"{path} is a table with no column `{field or TEXT}`: it starts with {cells}. Name its column of text with "
        "--text-field, by number if it has no header. If it is prose, give its --form."
    )


def _is_header(table: Delimited, head: list[str], field: str | None) -> bool:
    """Whether the first line holds names, and most rows fit them."""
    if not all(map(_NAME.fullmatch, table.names)):
        return False
    plainly = _at_top(table, head) and f"{table.delimiter} " not in table.first_line
    for reading in _readings(table, head):
        rows = [cells for _, cells in reading[1:]]
        # The lines may stop inside the last row's quotes.
        fitting = sum(table.fits(cells) or (cells is rows[-1] and "\n" in cells[-1]) for cells in rows)
        if fitting > len(rows) / 2 or (plainly and not rows):
            return True
    if plainly:
        raise UnreadTableError(
            f"{table.path} is a table with a column `{field or TEXT}`, but most rows do not have its {table.width} "
            f"cells. Put quotes around cells that hold {table.delimiter!r}, or read it as prose with --form."
        )
    return False


def _is_heading(table: Delimited, head: list[str], field: str | None) -> bool:
    """Whether the text's name stands over one column. Prose can have the heading "Text" too."""
    if table.names[0] == field or (_at_top(table, head) and (field or table.names[0] == TEXT)):
        return True
    return _named_as_table(table.path) or wrapped_cells(head[head.index(table.first_line) + 1 :]) > 0


def _other_column(table: Delimited, head: list[str]) -> Delimited | None:
    """One column under another name, or under none."""
    headed, wrapped = _WORD.fullmatch(table.first_line), wrapped_cells(head[head.index(table.first_line) + 1 :])
    is_table = (headed or wrapped) if _named_as_table(table.path) else (headed and wrapped > 2)
    return table if is_table else None


def _regular(table: Delimited, head: list[str]) -> Delimited | None:
    """The table from its first full row on, if nearly all rows have the same number of cells."""
    for rows in _readings(table, head):
        filled = [(line, cells) for line, cells in rows if sum(bool(cell.strip()) for cell in cells) > 1]
        widths = Counter(len(cells) for _, cells in filled)
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        full = [(line, cells) for line, cells in filled if len(cells) == width]
        if len(full) < 2 or (title := rows.index(full[0])) >= _TITLE_LINES or len(full) < 0.8 * (len(rows) - title):
            continue
        if len(full) >= title and (table.delimiter == "\t" or _unlike_prose(*(cells for _, cells in full))):
            return replace(table, first_line=head[full[0][0]], names=full[0][1])
    return None


def _unlike_prose(first: list[str], *others: list[str]) -> bool:
    """Sentences can have equally many commas by chance, but then with spaces after them and no column of numbers."""
    numeric = [
        sum(bool(_NUMBER.fullmatch(cell)) for cell in column) > 0.9 * len(others)
        for column in zip(*others, strict=True)
    ]
    if any(cell.startswith(" ") for cell in first):
        return numeric[0] or (any(numeric) and all(len(cell.split()) == 1 for cell in first))
    return any(numeric) or all(map(_NAME.fullmatch, first))


def _readings(table: Delimited, head: list[str]) -> Iterator[list[Cells]]:
    """The rows that are not empty, each with its index in `head`: with quotes as text in a TSV, and with quoting."""
    start = head.index(table.first_line)
    for quoted in (False, True) if table.delimiter == "\t" else (True,):
        yield [row for row in table.split(head[start:], quoted, start, strict=False) if any(map(str.strip, row[1]))]


def _at_top(table: Delimited, head: list[str]) -> bool:
    return table.first_line == next(filter(is_filled, head))


def _named_as_table(path: Path) -> bool:
    return any(suffix.lower() in (".csv", ".tsv") for suffix in path.suffixes[-2:])
