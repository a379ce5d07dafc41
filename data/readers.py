"""Find the files of an input, and tell each one's form from its first rows."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from paribus.data import forms, records, shards
from paribus.data.errors import DataError
from paribus.data.manifest import MANIFEST, PROGRESS, InputReport
from paribus.data.text import NotTextError, read_lines

Rows = Callable[[Path, Counter[str]], Iterator[str]]

_HEAD_ROWS, _HEAD_CHARACTERS = 2000, 1 << 18
_CONTAINERS: dict[Rows, str] = {records.json_rows: "JSON Lines, ", records.parquet_rows: "Parquet, "}
_NOT_CORPUS = re.compile(
    r"\..*|__MACOSX|(readme|licen[cs]e)(\.(txt|md|rst))?|dataset_infos?\.json"
    r"|tokenizer(_config)?\.json|(.*[-_])?(vocab\.txt|vocab\.json|merges\.txt)",
    re.IGNORECASE,
)
_STOP = re.compile("[.!?…。！？।؟]")  # noqa: RUF001
_AS_JSON_LINES = "Write it as JSON Lines, one object with a `text` field a line."
_REFUSED = {  # by the first line
    r"<\?xml|<mediawiki|<!doctype html|<html": "is XML or HTML. Extract its text first, as wikiextractor does.",
    r"version https://git-lfs": "is a Git LFS pointer. Fetch the file itself with `git lfs pull`.",
    r'([\w" ]*[,;\t])+"?text"?([,;\t][\w" ]*)*$|"?text"?([,;\t][\w"]+)+$': f"is a table. {_AS_JSON_LINES}",
    r'\{$|\[$|\[\s*\{\s*"': f"is one JSON value. {_AS_JSON_LINES}",
}


@dataclass(frozen=True)
class Source:
    """A file of a known form."""

    path: Path
    rows: Rows
    form: forms.Form

    @property
    def form_name(self) -> str:
        return _CONTAINERS.get(self.rows, "") + self.form.__name__.replace("_", " ")

    def documents(self, context: forms.Context) -> forms.Documents:
        return self.form(self.rows(self.path, context.notes), context)


def find_sources(inputs: Sequence[Path], out: Path, language: str) -> tuple[list[list[Source]], list[InputReport]]:
    """For each input, its files in the order of their names, and a report of their forms and of those left out."""
    for path in inputs:
        if not (path.is_file() or path.is_dir()):
            found = "is read more than once, so it cannot be a pipe" if path.exists() else "does not exist"
            raise DataError(f"The input {path} {found}. Give a file or a folder.")
    sources: list[list[Source]] = [[] for _ in inputs]
    reports = [InputReport(path=os.fsencode(path).decode(errors="replace")) for path in inputs]
    seen = {out.resolve()}
    for path, found_here, report in zip(inputs, sources, reports, strict=True):
        for file in _files(path, seen, report.notes):
            try:
                if source := detect(file, language):
                    found_here.append(source)
                else:
                    report.notes["skipped empty files"] += 1
            except NotTextError:
                if file == path:
                    raise
                report.notes[f"skipped {file.suffix or 'other'} files that are not text"] += 1
        report.forms.update(source.form_name for source in found_here)
    return sources, reports


def detect(path: Path, language: str = "en") -> Source | None:
    """None for an empty file."""
    with path.open("rb") as file:
        magic = file.read(len(shards.MAGIC))
    if magic == shards.MAGIC or (path.suffix == ".bin" and path.with_suffix(".idx").is_file()):
        raise DataError(f"{path} is half of a Megatron .bin/.idx pair, which cannot be imported. Give the text itself.")
    if magic.startswith(b"PAR1\x15"):
        texts = _head(records.parquet_rows, path)
        return Source(path, records.parquet_rows, _record_form(texts, records.parquet_fields(path), language))

    lines = _head(read_lines, path)
    filled = [line.strip() for line in lines if line.strip()]
    if not filled:
        return None
    parsed = [record for line in filled[:100] if (record := records.parse_record(line)) is not None]
    if 2 * len(parsed) >= len(filled[:100]):
        fields = list({field: None for record in parsed for field in record})
        if not any(isinstance(record.get(records.text_field(record) or "text", 0), str | None) for record in parsed):
            raise records.no_text_field(path, fields)
        return Source(path, records.json_rows, _record_form(_head(records.json_rows, path), fields, language))
    for pattern, reason in _REFUSED.items():
        if re.match(pattern, filled[0][:200], re.IGNORECASE):
            raise DataError(f"{path} {reason}")
    return Source(path, read_lines, _text_form(lines, language))


def _files(path: Path, seen: set[Path], notes: Counter[str]) -> Iterator[Path]:
    if (real := path.resolve()) in seen:
        if not path.is_dir():
            notes["skipped files that were already read"] += 1
        return
    seen.add(real)
    if not path.is_dir():
        yield path
        return
    if (path / "tokenizer.json").is_file() and any((path / name).is_file() for name in (MANIFEST, PROGRESS)):
        notes["skipped prepared corpora"] += 1
        return
    for child in sorted(path.iterdir()):
        if _NOT_CORPUS.fullmatch(child.name):
            notes["skipped hidden, README, licence and tokenizer files"] += 1
        elif child.is_file() or child.is_dir():
            yield from _files(child, seen, notes)
        else:
            raise DataError(f"{child} is a broken link, a pipe or a device. Mend it, or move it out of {path}.")


def _head(rows: Rows, path: Path) -> list[str]:
    """The first rows, from the first that is not empty."""
    head: list[str] = []
    size = 0
    for row in rows(path, Counter()):
        if head or row.strip():
            head.append(row)
            size += len(row)
            if len(head) == _HEAD_ROWS or (size > _HEAD_CHARACTERS and len(head) > 2):
                break
    return head


def _record_form(texts: list[str], fields: list[str], language: str) -> forms.Form:
    """A record is a document, unless the file is a text file's lines and nothing else."""
    if len(fields) == 1 and not any("\n" in text.strip() for text in texts):
        if texts and forms.WIKITEXT_TITLE.match(texts[0]):
            return forms.wikitext
        if len(texts) > forms.ROWS_PER_DOCUMENT and _single_sentences(texts, language) > 0.9:
            return forms.sentence_rows
    return forms.document_rows


def _text_form(lines: list[str], language: str) -> forms.Form:
    if any(map(forms.DOC_START.match, lines[:10])):
        return forms.wikiextractor
    if any(map(forms.GUTENBERG_START.match, lines)):
        return forms.gutenberg
    if forms.WIKITEXT_TITLE.match(lines[0]):
        return forms.wikitext
    if _hard_wrapped(lines):
        return forms.book
    if any(not before.strip() and line.strip() for before, line in pairwise(lines)):
        return forms.sentence_lines
    return forms.sentence_rows if _single_sentences(lines, language) > 0.5 else forms.document_rows


def _hard_wrapped(lines: list[str]) -> bool:
    """Whether most lines stop in mid-sentence, just where the next word would have crossed a common margin."""
    continued = [(line.rstrip(), after) for line, after in pairwise(lines) if line.strip() and after.strip()]
    if len(continued) < 2 or not any(_STOP.search(line[:-3]) for line in lines):
        return False
    margin = sorted(len(line) for line, _ in continued)[len(continued) * 9 // 10]
    wrapped = sum(
        len(line) + 1 + len(after.split(None, 1)[0]) > 0.9 * margin and not _STOP.search(line[-3:])
        for line, after in continued
    )
    return 30 <= margin <= 132 and wrapped > 0.6 * len(continued)


def _single_sentences(rows: list[str], language: str) -> float:
    """The share of rows, not counting empty ones, that are one sentence."""
    single = [
        len(row) <= forms.LONG_LINE and len(list(forms.split_sentences(row, language))) == 1
        for row in rows
        if row.strip()
    ]
    return sum(single) / max(len(single), 1)
