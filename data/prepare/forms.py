"""The forms that corpora come in. Each turns rows of text into documents, and a document is its paragraphs.

`sentences` splits those. It is a step of its own, so that another process can take it.
Documents are lazy, so that a huge one needs no memory: use one up before asking for the next.
"""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile, groupby, islice, takewhile

import sentencex

ROWS_PER_DOCUMENT = 100
LONG_LINE = 500  # characters; a shorter line of a sentence-a-line file is taken at its word
MAX_PASSAGE = 1 << 13  # characters; the sentence splitter takes quadratic time on unclosed quotes
END_OF_DOCUMENT = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<eod>", "<EOD>", "[EOD]")

SEPARATOR = re.compile(f"({'|'.join(map(re.escape, END_OF_DOCUMENT))})")
DOC_START = re.compile(r"\s*<doc(\s[^\n]*)?>\s*$")
WIKITEXT_TITLE = re.compile(r"\s*= [^=\s].* =\s*$")
WIKITEXT_HEADING = re.compile(r"\s*= .* =\s*$")  # of an article or a section
GUTENBERG_START = re.compile(r"\s*\*{3} ?START OF (THE|THIS) PROJECT GUTENBERG", re.IGNORECASE)

_GUTENBERG_END = re.compile(r"\s*\*{3} ?END OF (THE|THIS) PROJECT GUTENBERG", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,32};")
_WIKITEXT_ESCAPE = re.compile(r" @([-,.])@ ")
_WIKITEXT_SENTENCE_END = re.compile(r"(?<= [.!?]) (?![\"')\]] )")

Documents = Iterator[Iterable[str]]


@dataclass(frozen=True)
class Context:
    language: str
    notes: Counter[str]  # what was skipped or repaired


Form = Callable[[Iterator[str], Context], Documents]


def split_sentences(paragraph: str, language: str) -> Iterator[str]:
    for passage in _passages(paragraph):
        yield from filter(None, map(str.strip, sentencex.segment(language, passage)))


def unescape(text: str) -> str:
    """Decode HTML entities. `html.unescape` alone would also rewrite the "&copy" in "?a=1&copy=2"."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def is_separator(line: str) -> bool:
    return line.strip() in END_OF_DOCUMENT


def wikiextractor(lines: Iterator[str], context: Context) -> Documents:
    """`<doc ...>`, the title again, a paragraph a line, `</doc>`."""
    for body in _sections((bool(DOC_START.match(line)), line) for line in lines):
        opening = next(body)
        if not DOC_START.match(opening):
            context.notes["skipped lines before the first <doc>"] += 1 + sum(1 for line in body if line.strip())
            continue
        paragraphs = (unescape(line.strip()) for line in body if line.strip() not in ("", "</doc>"))
        first = list(islice(paragraphs, 1))
        if first and f'title="{first[0]}"' in unescape(opening):
            first = []
        yield chain(first, paragraphs)


def wikitext(lines: Iterator[str], context: Context) -> Documents:
    """` = Title = ` starts an article. The text is already cut into words, with a space before each full stop."""

    def marked() -> Iterator[tuple[bool, str]]:
        before, line = "", next(lines, "")
        for after in chain(lines, [""]):
            # A table's legend can look like a title, but has text on both sides.
            yield bool(WIKITEXT_TITLE.match(line)) and not (before.strip() and after.strip()), line
            before, line = line, after

    return _sections(marked())


def sentence_lines(lines: Iterator[str], context: Context) -> Documents:
    """A sentence a line, and an empty line between documents."""
    return _blocks(lines)


def sentence_rows(rows: Iterator[str], context: Context) -> Documents:
    """A sentence a row with no boundaries. Neighbours are grouped, or every sequence would be one sentence."""
    for block in _blocks(rows):
        for first in block:
            yield chain([first], islice(block, ROWS_PER_DOCUMENT - 1))


def document_rows(rows: Iterator[str], context: Context) -> Documents:
    """A document a row, in which each line is a paragraph."""
    for row in rows:
        yield row.split("\n")


def separated(lines: Iterator[str], context: Context) -> Documents:
    """A paragraph a line, and a separator such as `<|endoftext|>` between documents, wherever in a line."""
    for part in _between_separators(piece for line in lines for piece in SEPARATOR.split(line) if piece.strip()):
        yield map(str.strip, part)


def book(lines: Iterator[str], context: Context) -> Documents:
    """Hard-wrapped, with an empty line between paragraphs. One document, unless it has separator lines."""

    def paragraphs(text: Iterator[str]) -> Iterator[str]:
        for block in _blocks(text):
            while part := list(islice(block, 1000)):  # bounded, for a file with no empty lines
                yield " ".join(part)

    return map(paragraphs, _between_separators(lines))


def gutenberg(lines: Iterator[str], context: Context) -> Documents:
    """Books between `*** START` and `*** END` lines. What lies outside is Project Gutenberg's licence."""
    for line in lines:
        if GUTENBERG_START.match(line):
            yield from book(takewhile(lambda text: not _GUTENBERG_END.match(text), lines), context)
        elif line.strip():
            context.notes["skipped lines outside Project Gutenberg's START and END"] += 1


FORMS: dict[str, Form] = {
    form.__name__.replace("_", "-"): form
    for form in (sentence_lines, sentence_rows, document_rows, separated, book, gutenberg, wikitext, wikiextractor)
}


def sentences(form: Form, paragraph: str, language: str) -> Iterable[str]:
    if form is wikitext:
        return _wikitext_sentences(paragraph)
    if form in (sentence_lines, sentence_rows) and len(paragraph) <= LONG_LINE:
        return [paragraph]
    return split_sentences(paragraph, language)


def _sections(marked: Iterable[tuple[bool, str]]) -> Iterator[Iterator[str]]:
    """Cut before each marked line."""
    number = 0

    def section(pair: tuple[bool, str]) -> int:
        nonlocal number
        number += pair[0]
        return number

    for _, pairs in groupby(dropwhile(lambda pair: not pair[1].strip(), marked), section):
        yield (line for _, line in pairs)


def _blocks(lines: Iterable[str]) -> Iterator[Iterator[str]]:
    """Runs of lines that are not empty, stripped."""
    return (block for filled, block in groupby(map(str.strip, lines), bool) if filled)


def _between_separators(lines: Iterable[str]) -> Iterator[Iterator[str]]:
    return (part for separates, part in groupby(lines, is_separator) if not separates)


def _wikitext_sentences(line: str) -> Iterator[str]:
    line = " ".join(line.split())
    if line.startswith("= ") and line.endswith(" ="):
        line = line.strip("= ")
    for sentence in _WIKITEXT_SENTENCE_END.split(_WIKITEXT_ESCAPE.sub(r"\1", line)):
        yield from _passages(sentence)


def _passages(text: str) -> Iterator[str]:
    """Pieces of at most MAX_PASSAGE characters, cut after a full stop, or else at a space, if there is one."""
    start = 0
    while len(text) - start > MAX_PASSAGE:
        middle, limit = start + MAX_PASSAGE // 2, start + MAX_PASSAGE
        end = text.rfind(". ", middle, limit) + 1 or text.rfind(" ", middle, limit) + 1 or limit
        yield text[start:end]
        start = end
    if start < len(text):
        yield text[start:]
