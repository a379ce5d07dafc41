"""The text field of each record of a JSON Lines or Parquet file."""

import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from paribus.data.io.errors import DataError
from paribus.data.io.text import decompressed, is_compressed, read_lines
from paribus.data.prepare.forms import unescape

TEXT = "text"
MAX_DEPTH = 500  # the parser's own limit depends on Python's release, and is higher in all

_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell half a pair, which no tokenizer takes


def parse_json(text: str) -> Any:
    """Raises ValueError for what is not JSON, or is nested too deeply."""
    too_deep = f"it is nested more than {MAX_DEPTH} levels deep"
    try:
        value = json.loads(text, strict=False)
    except RecursionError:
        raise ValueError(too_deep) from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)]
        if not nested:
            return value
        level = [child for children in nested for child in children]
    raise ValueError(too_deep)


def parse_record(line: str) -> dict[str, Any] | None:
    try:
        record = parse_json(line.rstrip().removesuffix(","))  # a JSON array's lines end in commas
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def parse_line(line: str) -> dict[str, Any] | None:
    """A line of JSON Lines, or of an array with a record a line, whose brackets may share the first and last."""
    return parse_record(line.strip().removeprefix(",").removeprefix("[").removesuffix("]"))


def whole_characters(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def find_field(fields: Collection[str], wanted: str | None) -> str | None:
    """The field of that name, by default `text`, in any letter case."""
    if (wanted := wanted or TEXT) in fields:
        return wanted
    return max((field for field in fields if field.strip().lower() == wanted.lower()), default=None)


def no_text_field(path: Path, fields: Iterable[str], wanted: str | None) -> DataError:
    found = ", ".join(field[:40] for field in islice(fields, 10)) or "none"
    return DataError(
        f"{path} has no `{wanted or TEXT}` field that holds strings (its fields: {found}). "
        "Name the right one with --text-field."
    )


def record_text(record: dict[str, Any], wanted: str | None) -> str | None:
    """None if the field is missing or holds something else than a string or null."""
    field = find_field(record, wanted)
    if field is None or not isinstance(record[field], str | None):
        return None
    text = record[field] or ""
    # wikiextractor's records give the same text as its other form.
    if "url" in record and "title" in record and field.strip().lower() == TEXT:
        title, _, body = text.partition("\n")
        text = unescape(body if title.strip() == str(record["title"]).strip() else text)
    return whole_characters(text)


def json_rows(path: Path, wanted: str | None, encoding: str | None, notes: Counter[str]) -> Iterator[str]:
    for line in filter(str.strip, read_lines(path, notes, encoding)):
        if (record := parse_line(line)) is None:
            notes["skipped lines that are not JSON objects"] += 1
        elif (text := record_text(record, wanted)) is None:
            notes[f"skipped records with no string in `{wanted or TEXT}`"] += 1
        else:
            yield text


def parquet_fields(path: Path) -> list[str]:
    with _parquet(path) as file:
        return list(file.schema_arrow.names)


def parquet_rows(path: Path, wanted: str | None, notes: Counter[str]) -> Iterator[str]:
    import pyarrow

    with _parquet(path) as file:
        if (field := find_field(file.schema_arrow.names, wanted)) is None:
            raise no_text_field(path, file.schema_arrow.names, wanted)
        for batch in file.iter_batches(batch_size=256, columns=[field], use_threads=False):
            yield from (text or "" for text in batch.column(0).cast(pyarrow.large_string()).to_pylist())


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with ExitStack() as stack:
            source: Any = path
            if is_compressed(path):  # Parquet is read from its end
                source = stack.enter_context(tempfile.TemporaryFile())
                with decompressed(path) as stream:
                    shutil.copyfileobj(stream, source)
            yield stack.enter_context(pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False))
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise DataError(
            f"Cannot read {path} as Parquet: {error}. It must be whole, with strings in its text column."
        ) from error
