"""Files whose rows have named columns, read a row at a time. CSV and TSV are in `delimited`."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any, ClassVar

from paribus.data.io.errors import DataError
from paribus.data.io.text import decompressed, is_compressed, read_lines

Pick = Callable[[Sequence[str]], list[int]]  # from the names of columns to the indices of those to read
Row = tuple[int, list[Any] | str]  # its place in the file, from 1, and then its picked values or why it is broken

DELIMITERS = "\t,;|"

_BATCH = 256  # rows
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell half a pair, which no tokenizer takes


@dataclass(frozen=True)
class RowFile:
    path: Path
    names: Sequence[str] = ()  # of the columns
    first_line: str = ""  # what stands above it is a title
    encoding: str | None = None

    kind: ClassVar[str]
    unit: ClassVar[str] = "line"  # what places count

    def rows(self, pick: Pick, notes: Counter[str]) -> Iterator[Row]:
        raise NotImplementedError

    def where(self, place: int) -> str:
        return f"{self.path}, {self.unit} {place}"

    def _pick_columns(self, pick: Pick, where: str) -> list[int]:
        try:
            return pick(self.names)
        except DataError as error:
            raise DataError(f"{where}: {error}.") from None

    def _below_title(self, notes: Counter[str]) -> tuple[int, Iterator[str]]:
        """The number of the first line, and the lines from there on."""
        lines = read_lines(self.path, notes, self.encoding)
        title = list(takewhile(lambda line: line != self.first_line, lines))
        notes.update("skipped lines above the table" for line in title if is_filled(line))
        return len(title) + 1, chain([self.first_line], lines)


class Parquet(RowFile):
    kind, unit = "Parquet", "row"

    @classmethod
    def find(cls, path: Path) -> Parquet | None:
        with decompressed(path) as stream:
            if stream.read(5) != b"PAR1\x15":
                return None
        with cls(path).opened() as file:
            return cls(path, file.schema_arrow.names)

    def rows(self, pick: Pick, notes: Counter[str]) -> Iterator[Row]:
        names = [self.names[index] for index in self._pick_columns(pick, str(self.path))]
        with self.opened() as file:
            batches = file.iter_batches(batch_size=_BATCH, columns=names, use_threads=False)
            yield from _batch_rows(batches, names)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        import pyarrow.parquet

        with _seekable(self) as source:
            yield pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)


class Arrow(RowFile):
    """A stream, as `datasets` saves it, or a file with a footer, as Feather is. A record batch is held in memory."""

    kind, unit = "Arrow", "row"

    @classmethod
    def find(cls, path: Path) -> Arrow | None:
        with decompressed(path) as stream:
            if not re.match(rb"ARROW1\0\0|\xff{4}...\0", stream.read(8), re.DOTALL):
                return None
        with cls(path)._opened() as (names, _):
            return cls(path, names)

    def rows(self, pick: Pick, notes: Counter[str]) -> Iterator[Row]:
        names = [self.names[index] for index in self._pick_columns(pick, str(self.path))]
        with self._opened() as (_, batches):
            parts = (batch.slice(start, _BATCH) for batch in batches for start in range(0, len(batch), _BATCH))
            yield from _batch_rows(parts, names)

    @contextmanager
    def _opened(self) -> Iterator[tuple[list[str], Iterable[Any]]]:
        """The columns' names, and the record batches."""
        import pyarrow

        with _seekable(self) as source:
            if source.read_at(6, 0) == b"ARROW1":
                file = pyarrow.ipc.open_file(source)
                yield file.schema.names, map(file.get_batch, range(file.num_record_batches))
            else:
                source.seek(0)
                stream = pyarrow.ipc.open_stream(source)
                yield stream.schema.names, stream


class JsonLines(RowFile):
    """Also an array with a record a line. `names` has the fields of the first records."""

    kind = "JSON Lines"

    @classmethod
    def find(cls, path: Path, head: Sequence[str], encoding: str | None = None) -> JsonLines | None:
        """Half of the first lines must be records, or all those below a short title."""
        parsed = [_parse_line(line) for line in islice(filter(str.strip, head), 100)]
        records = [record for record in parsed if record is not None]
        others = len(parsed) - len(records)
        if not records or (others > len(records) and None in parsed[min(others, 3) :]):
            return None
        # A record that lost its start still has quotes, so it is not taken for a title.
        first_line = next(line for line in head if '"' in line or _parse_line(line) is not None)
        return cls(path, list(dict.fromkeys(chain(*records))), first_line, encoding)

    def rows(self, pick: Pick, notes: Counter[str]) -> Iterator[Row]:
        start, lines = self._below_title(notes)
        return _picked(((place, _parse_line(line)) for place, line in enumerate(lines, start) if line.strip()), pick)


class JsonArray(RowFile):
    """It is held in memory."""

    kind, unit = "JSON array", "record"

    def rows(self, pick: Pick, notes: Counter[str]) -> Iterator[Row]:
        text = "\n".join(read_lines(self.path, notes, self.encoding))
        try:
            return _picked(enumerate(json.loads(text, strict=False), 1), pick)
        except (ValueError, RecursionError) as error:
            raise DataError(f"Cannot read {self.path} as a JSON array: {error}.") from None


def first_rows(rows: Iterable[str]) -> list[str]:
    """Enough to tell a file's form by, from the first row that is not empty."""
    head: list[str] = []
    size = 0
    for row in rows:
        if head or row.strip():
            head.append(row)
            size += len(row)
            if len(head) == 2000 or (size > 1 << 18 and len(head) > 2):
                break
    return head


def is_filled(line: str) -> bool:
    """A spreadsheet saves an empty row as its delimiters."""
    return bool(line.strip(DELIMITERS + " "))


@contextmanager
def _seekable(file: RowFile) -> Iterator[Any]:
    """For pyarrow, which reads a file from its end."""
    import pyarrow

    try:
        with ExitStack() as stack:
            if is_compressed(file.path):
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stack.enter_context(decompressed(file.path)), copy)
                yield pyarrow.PythonFile(copy, "r")
            else:
                yield stack.enter_context(pyarrow.OSFile(str(file.path)))
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise DataError(f"Cannot read {file.path} as {file.kind}: {error}. Check that it was copied whole.") from error


def _batch_rows(batches: Iterable[Any], names: Sequence[str]) -> Iterator[Row]:
    rows = (zip(*(_values(batch[name]) for name in names), strict=True) for batch in batches)
    return enumerate(map(list, chain.from_iterable(rows)), 1)


def _values(column: Any) -> Any:
    """Some writers do not mark their strings as UTF-8."""
    return (column.cast("large_string") if str(column.type).endswith("binary") else column).to_pylist()


def _parse_line(line: str) -> dict[str, Any] | None:
    """An array's commas and brackets may share a record's line."""
    text = line.strip().removeprefix(",").removeprefix("[").removesuffix("]").rstrip().removesuffix(",")
    try:
        record = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _picked(records: Iterable[tuple[int, Any]], pick: Pick) -> Iterator[Row]:
    """Records may differ in their fields, so one that `pick` refuses is only a broken row."""
    pick = lru_cache(pick)
    for place, record in records:
        if not isinstance(record, dict):
            yield place, "this is not a JSON object"
            continue
        try:
            names = tuple(record)
            yield place, [_whole_characters(record[names[index]]) for index in pick(names)]
        except DataError as error:
            yield place, str(error)


def _whole_characters(value: Any) -> Any:
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) and not value.isascii() else value
