"""The `text` field of each record of a JSON Lines or Parquet file."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from paribus.data.errors import DataError
from paribus.data.forms import unescape
from paribus.data.text import read_lines

_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell half a pair, which no tokenizer takes


def parse_record(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line.rstrip().removesuffix(","), strict=False)  # a JSON array's lines end in commas
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def text_field(fields: Iterable[str]) -> str | None:
    return max((field for field in fields if field.strip().lower() == "text"), default=None)


def no_text_field(path: Path, fields: Iterable[str]) -> DataError:
    found = ", ".join(islice(fields, 10)) or "none"
    return DataError(f"{path} has no `text` field that holds strings (its fields: {found}). Rename the right one.")


def json_rows(path: Path, notes: Counter[str]) -> Iterator[str]:
    for line in filter(str.strip, read_lines(path, notes)):
        record = parse_record(line)
        if record is None:
            notes["skipped lines that are not JSON objects"] += 1
            continue
        field = text_field(record)
        if field is None or not isinstance(record[field], str | None):
            notes["skipped records with no string in `text`"] += 1
            continue
        text = record[field] or ""
        if "url" in record and "title" in record:  # wikiextractor's, which gives the same text as in its other form
            title, _, body = text.partition("\n")
            text = unescape(body if title.strip() == str(record["title"]).strip() else text)
        yield text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def parquet_fields(path: Path) -> list[str]:
    import pyarrow.parquet

    try:
        return list(pyarrow.parquet.read_schema(path).names)
    except (OSError, pyarrow.ArrowException) as error:
        raise _unreadable(path, error) from error


def parquet_rows(path: Path, notes: Counter[str]) -> Iterator[str]:
    import pyarrow.parquet

    fields = parquet_fields(path)
    if (field := text_field(fields)) is None:
        raise no_text_field(path, fields)
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size=256, columns=[field], use_threads=False):
                yield from (text or "" for text in batch.column(0).cast(pyarrow.large_string()).to_pylist())
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> DataError:
    return DataError(f"Cannot read {path} as Parquet: {error}. It must be whole, with strings in its `text` column.")
