"""Whether a file of texts is a table, or has one text a line."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from paribus.data.io.delimited import possible_tables
from paribus.data.io.rows import JsonLines, Parquet, first_rows
from paribus.data.io.text import read_lines
from paribus.data.tasks.spelling import fold

TEXT_COLUMN = ("text", "sentence")

_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson"}


def holds_texts(path: Path, names: Sequence[str] = TEXT_COLUMN) -> bool:
    """Whether it has records, or a header with one of the `names` beside others."""
    if Parquet.find(path) or JsonLines.find(path, head := first_rows(read_lines(path, Counter()))):
        return True
    headers = [[*filter(None, map(fold, table.names))] for table in possible_tables(path, head, within=1)]
    return any(len(header) > 1 and {*header} & {*map(fold, names)} for header in headers)


def is_table(path: Path, names: Sequence[str]) -> bool:
    """Prose has commas too. So it takes a table's suffix, records, a header of several names, or tabs in most lines."""
    if _TABLE_SUFFIXES.intersection(map(str.lower, path.suffixes[-2:])) or holds_texts(path, names):
        return True
    tabs = Counter(line.strip().count("\t") for line in first_rows(read_lines(path, Counter())) if line.strip())
    return tabs.total() - tabs[0] > max(1, tabs[0])
