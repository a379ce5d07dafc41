"""Tell each file's form from its first rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice, pairwise
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.io.rows import Arrow, JsonLines, Parquet, RowFile, first_rows
from paribus.data.io.text import EncodingError, NotTextError, decompressed, read_lines
from paribus.data.prepare import forms
from paribus.data.prepare.input_files import Input
from paribus.data.prepare.megatron import Pair, is_index
from paribus.data.prepare.overrides import Reading
from paribus.data.prepare.records import check_text_field, text_rows
from paribus.data.prepare.tabular import UnreadTableError, find_table

Rows = Callable[[Counter[str]], Iterator[str]]

_STOP = re.compile("[.!?…。！？।؟]")  # noqa: RUF001
_AS_JSON_LINES = "Write it as JSON Lines, one object with a `text` field a line."
_REFUSED = {  # by the first line
    r"<\?xml|<mediawiki|<!doctype html|<html": "is XML or HTML. Extract its text first, as wikiextractor does.",
    r"\{\\rtf\d": "is RTF. Save it as plain text.",
    r"%PDF-\d": "is a PDF. Extract its text first, as pdftotext does.",
    r"\([ld]p[01]$": f"is a pickle. {_AS_JSON_LINES}",  # of protocol 0, which is all ASCII
    r'\{$|\[$|\[\s*\{\s*"|\[{9}': f"is one JSON value. {_AS_JSON_LINES}",
    r'\{\s*"[^"]*"\s*:': f"is JSON that is broken, or nested too deeply. {_AS_JSON_LINES}",
}
_GUESS = Reading()
_TITLE_LINES = 3  # at most, as in a title, an author and a date


@dataclass(frozen=True)
class TextFile:
    """A file of text in a known form."""

    path: Path
    rows: Rows
    form: forms.Form
    container: str = ""
    each_row: bool = False  # whether each row is read as a file of that form

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    @property
    def form_name(self) -> str:
        return ", ".join(filter(None, [self.container, self.form.__name__.replace("_", " ")]))

    def documents(self, context: forms.Context) -> forms.Documents:
        """Each document's sentences."""
        for document in self.paragraphs(context):
            yield (sentence for text in document for sentence in forms.sentences(self.form, text, context.language))

    def paragraphs(self, context: forms.Context) -> forms.Documents:
        rows = self.rows(context.notes)
        for lines in (iter(row.split("\n")) for row in rows) if self.each_row else [rows]:
            yield from self.form(lines, context)


Source = TextFile | Pair


def find_sources(input_: Input, readings: dict[Path, Reading], language: str) -> list[Source]:
    """Also adds their forms, and the files that are left out, to the input's report."""
    sources = []
    for file in input_.files:
        try:
            if source := detect(file, language, readings[file]):
                sources.append(source)
            else:
                input_.report.notes["skipped empty files"] += 1
        except NotTextError as error:
            if file == input_.path:
                advice = "" if file.suffix == ".bin" else " If it is UTF-16 with no BOM, give its --encoding."
                raise DataError(f"{error}{advice}") from error
            input_.report.notes[f"skipped {file.suffix or 'other'} files that are not text"] += 1
        except EncodingError as error:
            raise DataError(f"{file} is not UTF-8, UTF-16 or Windows-1252. Give its --encoding.") from error
    input_.report.forms.update(source.form_name for source in sources)
    return sources


def detect(path: Path, language: str = "en", reading: Reading = _GUESS) -> Source | None:
    """None for an empty file."""
    if is_index(path):
        return Pair.open(path)
    if columns := Parquet.find(path) or Arrow.find(path):
        return _records(columns, reading, language)
    with decompressed(path) as stream:
        if ".bin" in path.suffixes[-2:] and 0 in stream.read(1 << 12):  # small 16-bit ids would pass for UTF-16
            raise NotTextError(f"{path} is not text. If it holds Megatron's tokens, put its .idx beside it.")

    plain = partial(read_lines, path, encoding=reading.encoding)
    if not (lines := first_rows(plain(Counter()))):
        return None
    if json_lines := JsonLines.find(path, lines, reading.encoding):
        return _records(json_lines, reading, language)
    for pattern, reason in _REFUSED.items():
        if not reading.form and re.match(pattern, lines[0].strip()[:200], re.IGNORECASE):
            raise DataError(f"{path} {reason} To read it as prose, give its --form.")
    try:
        if not forms.DOC_START.match(lines[0]) and (table := find_table(path, lines, reading)):
            return _records(table, reading, language)
    except UnreadTableError:
        if reading.text_field or not reading.form:
            raise
        return TextFile(path, plain, forms.FORMS[reading.form], "table read as prose")
    if reading.form:
        return TextFile(path, plain, forms.FORMS[reading.form])
    if (form := _text_form(lines, language)) is forms.sentence_lines and (title := _title_length(lines)):
        return TextFile(path, partial(_without_gaps, plain, title), _row_form(lines, language))
    return TextFile(path, plain, form)


def _records(file: RowFile, reading: Reading, language: str) -> TextFile:
    """A record is a document, unless the file is a text file's lines and nothing else."""
    check_text_field(file, reading.text_field)
    path, rows, container = file.path, partial(text_rows, file, reading.text_field), file.kind
    texts = first_rows(rows(Counter()))
    one_line_each = not any("\n" in text.strip() for text in texts)
    if reading.form:
        form = forms.FORMS[reading.form]
        return TextFile(path, rows, form, container, each_row=not one_line_each and form is not forms.document_rows)
    if len(file.names) == 1 and one_line_each:
        if texts and _is_wikitext(texts):
            return TextFile(path, rows, forms.wikitext, container)
        if any(map(forms.is_separator, texts)):
            return TextFile(path, rows, forms.separated, container)
        if len(texts) > forms.ROWS_PER_DOCUMENT and _single_sentences(texts, language) > 0.9:
            return TextFile(path, rows, forms.sentence_rows, container)
    return TextFile(path, rows, forms.document_rows, container)


def _text_form(lines: list[str], language: str) -> forms.Form:
    if any(map(forms.DOC_START.match, lines[:10])):
        return forms.wikiextractor
    if any(map(forms.GUTENBERG_START.match, lines)):
        return forms.gutenberg
    if _is_wikitext(lines):
        return forms.wikitext
    if _hard_wrapped(["" if forms.is_separator(line) else line for line in lines]):
        return forms.book
    if any(map(forms.is_separator, lines)):
        return forms.separated
    return forms.sentence_lines if _last_block(lines) else _row_form(lines, language)


def _row_form(lines: list[str], language: str) -> forms.Form:
    return forms.sentence_rows if _single_sentences(lines, language) > 0.5 else forms.document_rows


def _last_block(lines: list[str]) -> int:
    """The index of the last line that follows an empty one, or 0."""
    return max((at for at in range(1, len(lines)) if lines[at].strip() and not lines[at - 1].strip()), default=0)


def _title_length(lines: list[str]) -> int:
    """Of a title with its empty lines, if the text has no others. They do not mark the ends of documents then."""
    start = _last_block(lines)
    title, body = (sum(bool(line.strip()) for line in part) for part in (lines[:start], lines[start:]))
    return start if title <= _TITLE_LINES and body >= 10 * title else 0


def _without_gaps(rows: Rows, title_length: int, notes: Counter[str]) -> Iterator[str]:
    lines = dropwhile(lambda line: not line.strip(), rows(notes))
    yield from filter(str.strip, islice(lines, title_length))
    yield from lines


def _is_wikitext(lines: list[str]) -> bool:
    """A shard may start in mid-article. Other wikis mark headings alike, but put no space before a full stop."""
    if forms.WIKITEXT_TITLE.match(lines[0]):
        return True
    ends = [end for line in lines if (end := line.rstrip()[-2:]).endswith(".")]
    return 2 * ends.count(" .") > len(ends) and any(map(forms.WIKITEXT_HEADING.match, lines))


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
