"""The text in each row of a JSON Lines, Parquet, Arrow, CSV or TSV file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from paribus.data.corpus.manifest import LOST_RECORDS, RECORDS
from paribus.data.io.delimited import BREAK_IN_QUOTES
from paribus.data.io.errors import DataError
from paribus.data.io.rows import JsonLines, RowFile
from paribus.data.prepare.forms import unescape

TEXT = "text"

_TEXT_TYPES = str | None  # null is an empty text


def find_field(fields: Sequence[str], wanted: str | None) -> str | None:
    """The field of that name, by default `text`, in any letter case."""
    if (wanted := wanted or TEXT) in fields:
        return wanted
    return max((field for field in fields if field.strip().lower() == wanted.lower()), default=None)


def check_text_field(file: RowFile, wanted: str | None) -> None:
    rows = islice(file.rows(partial(_pick, file, wanted), Counter()), 100)
    strings = [bool(values) and isinstance(values[0], _TEXT_TYPES) for _, values in rows if isinstance(values, list)]
    if not find_field(file.names, wanted) or (strings and not any(strings)):
        found = ", ".join(field[:40] for field in file.names[:10]) or "none"
        raise DataError(
            f"{file.path} has no `{wanted or TEXT}` field that holds strings (its fields: {found}). "
            "Name the right one with --text-field."
        )


def text_rows(file: RowFile, wanted: str | None, notes: Counter[str]) -> Iterator[str]:
    broken = "lines that are not JSON objects" if isinstance(file, JsonLines) else "rows with the wrong number of cells"
    for _, values in file.rows(partial(_pick, file, wanted), notes):
        notes[RECORDS] += 1
        if isinstance(values, str):
            notes.update([f"skipped {broken}", LOST_RECORDS])
        elif not values or not isinstance(values[0], _TEXT_TYPES):
            notes.update([f"skipped records with no string in `{wanted or TEXT}`", LOST_RECORDS])
        elif len(values) == 1:
            if not values[0] and len(file.names) > 1:  # with no other column, an empty row is an empty line
                notes[LOST_RECORDS] += 1
            yield values[0] or ""
        else:  # wikiextractor's records give the same text as its other form
            text, title = values[0] or "", str(values[1])
            first, _, body = text.partition("\n")
            yield unescape(body if first.strip() == title.strip() else text)
    del notes[BREAK_IN_QUOTES]  # a document has many lines


def _pick(file: RowFile, wanted: str | None, names: Sequence[str]) -> list[int]:
    """The text if there is one, and then the title if wikiextractor wrote the record."""
    if (field := find_field(names, wanted)) is None:
        return []
    is_article = isinstance(file, JsonLines) and "url" in names and "title" in names and field.strip().lower() == TEXT
    return [names.index(field), names.index("title")] if is_article else [names.index(field)]
