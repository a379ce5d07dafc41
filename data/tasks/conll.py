"""Words and their labels from CoNLL and CoNLL-U files: a word a line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.io.plurals import counted
from paribus.data.io.rows import Parquet
from paribus.data.io.text import read_lines
from paribus.data.tasks.spelling import fold
from paribus.data.tasks.text_forms import holds_texts

WORD, LABEL = "word", "label"  # stand for the usual columns
COLUMN = re.compile(r"[1-9]\d{0,2}|upos|xpos")
CONLL_NAME = re.compile(r"\.conll[ux]?(\.(gz|bz2|xz|zstd?))?$", re.IGNORECASE)

_CONLLU_COLUMNS, _CONLLU_WIDTH = {WORD: 1, LABEL: 3, "upos": 3, "xpos": 4}, 10
_NO_WORD_ID = re.compile(r"\d+[-.]\d+")  # of a token that the next words make up, or of an empty node
_QUOTED = re.compile(r'"([^"]|"")+"')
_HEAD = 2000  # lines, from which the layout is told
_WORD_HEADERS = {"word", "words", "token", "tokens", "form", "text"}
_LABEL_HEADERS = {"label", "labels", "tag", "tags", "ner", "nertag", "nertags", "pos", "upos", "xpos"}
_LABEL_HEADERS |= {"entity", "entities", "bio", "iob", "class", "chunk", "postag", "postags"}
_FEW_WORDS = 100  # among which a label may well stand alone
_LONGEST_SENTENCE = 1000  # words, beyond which a file of one sentence has probably lost its empty lines


@dataclass
class TaggedWords:
    sentences: list[tuple[str, ...]] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # of all words, if a column of them was asked for
    first_lines: dict[str, int] = field(default_factory=dict)  # of each label
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Layout:
    width: int
    has_tabs: bool
    is_conllu: bool
    evenness: float  # the share of lines that have that width

    @classmethod
    def of(cls, head: list[str]) -> "_Layout":
        lines = [line for line in head if line.strip() and not line.startswith(("# ", "-DOCSTART-"))] or ["#"]
        rows = list(map(_filled_cells, lines))
        ((width, count),) = Counter(map(len, rows)).most_common(1)
        has_tabs = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
        is_conllu = width == _CONLLU_WIDTH and 2 * sum(row[0].isdigit() for row in rows) > len(rows)
        return cls(width, has_tabs, is_conllu, count / len(rows))

    def index(self, column: str, path: Path) -> int:
        if column.isdigit() and int(column) > self.width:
            raise DataError(f"{path} has {counted(self.width, 'column')}, and so no column {column}.")
        if column.isdigit():
            return int(column) - 1
        if self.is_conllu:
            return _CONLLU_COLUMNS[column]
        if column not in (WORD, LABEL):
            raise DataError(f"{path} does not have CoNLL-U's ten columns, and so no {column}. Give a column's number.")
        return 0 if column == WORD else self.width - 1

    def is_comment(self, line: str, opens_sentence: bool) -> bool:
        """Outside CoNLL-U, `#` and `#tag` are words."""
        if self.is_conllu:
            return line.startswith("#")
        if not (opens_sentence and line.startswith("# ")) or "\t" in line.strip():
            return False
        return self.has_tabs or " = " in line or len(_filled_cells(line)) != self.width


def is_conll(path: Path) -> bool:
    """As opposed to a text a line, or a table of texts. It takes the name, or even lines in groups."""
    if CONLL_NAME.search(path.name):
        return True
    if Parquet.find(path):
        return False
    layout = _Layout.of(head := _head(path))
    if holds_texts(path) and not _is_header(_filled_cells(head[0]) or [""], 0):
        return False
    groups = re.split(r"\n\s*\n", "\n".join(head).strip())
    is_grouped = len(groups) > 1 and any("\n" in group for group in groups)
    return layout.evenness > 0.9 and (layout.is_conllu or is_grouped)


def read_conll(path: Path, text: str = WORD, label: str | None = LABEL) -> TaggedWords:
    """A column is a match of `COLUMN`, or the usual one."""
    layout, found, notes = _Layout.of(_head(path)), TaggedWords(), Counter[str]()
    word_at, label_at = layout.index(text, path), layout.index(label, path) if label else None
    for rows in _sentences(path, layout, read_lines(path, notes)):
        if not found.sentences and _is_header(rows[0][1], word_at):
            found.notes.append(f"{path}, line {rows.pop(0)[0]} names the columns, and is skipped.")
        if rows:
            found.sentences.append(tuple(cells[word_at].strip() for _, cells in rows))
        if label_at is not None:
            for number, cells in rows:
                found.labels.append(name := cells[label_at].strip())
                found.first_lines.setdefault(name, number)
    if not found.sentences:
        raise DataError(f"{path} holds no words. Give a CoNLL or CoNLL-U file, with a word on each line.")
    if word_at == label_at:
        raise DataError(
            f"{path} has {counted(layout.width, 'column')}, and column {word_at + 1} would be both the word and its "
            "label. Separate columns by tabs or spaces, and give their numbers as `text` and `label`."
        )
    if "" in found.first_lines:
        raise DataError(f"{path}, line {found.first_lines['']}: the label is empty. Every word needs one.")
    found.notes += [*_doubts(path, found), *(f"{path}: {note}: {count:,}." for note, count in notes.items())]
    return _unquoted(path, found)


def _head(path: Path) -> list[str]:
    return list(islice(read_lines(path, Counter()), _HEAD))


def _filled_cells(line: str) -> list[str]:
    """Where tabs separate the columns, a word may have spaces in it."""
    line = line.strip(" \t")
    return [cell for cell in line.split("\t" if "\t" in line else " ") if cell.strip(" ")]


def _sentences(path: Path, layout: _Layout, lines: Iterable[str]) -> Iterator[list[tuple[int, list[str]]]]:
    """Each word's line number and cells."""
    rows: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("-DOCSTART-"):
            if rows and not layout.is_conllu:  # whose ids say where a sentence starts
                yield rows
                rows = []
            continue
        if layout.is_comment(line, not rows):
            continue
        if len(cells := line.split("\t")) != layout.width and len(cells := _filled_cells(line)) != layout.width:
            raise DataError(
                f"{path}, line {number}: {line[:60]!r} has {counted(len(cells), 'column')}, and most lines have "
                f"{layout.width}. Put one word and its labels on each line, and an empty line after each sentence."
            )
        if layout.is_conllu:
            if _NO_WORD_ID.fullmatch(id_ := cells[0].strip()):
                continue
            if id_ == "1" and rows:
                yield rows
                rows = []
            if id_ != str(len(rows) + 1):
                raise DataError(
                    f"{path}, line {number}: the id is {id_[:20]!r}, where {len(rows) + 1} is due. Mend it."
                )
        rows.append((number, cells))
    if rows:
        yield rows


def _is_header(cells: Sequence[str], word_at: int) -> bool:
    return fold(cells[word_at]) in _WORD_HEADERS and not _LABEL_HEADERS.isdisjoint(map(fold, cells))


def _unquoted(path: Path, found: TaggedWords) -> TaggedWords:
    """A spreadsheet or pandas saves the word `"` as four of them."""
    with_quotes = [cell for cell in {*chain(*found.sentences), *found.first_lines} if '"' in cell]
    if not with_quotes or not all(map(_QUOTED.fullmatch, with_quotes)):
        return found
    plain = {cell: cell[1:-1].replace('""', '"') for cell in with_quotes}
    return TaggedWords(
        [tuple(plain.get(word, word) for word in sentence) for sentence in found.sentences],
        [plain.get(label, label) for label in found.labels],
        {plain.get(label, label): line for label, line in found.first_lines.items()},
        [*found.notes, f"{path} is read with CSV quoting, which every quote in it follows."],
    )


def _doubts(path: Path, found: TaggedWords) -> Iterator[str]:
    sentences, longest = found.sentences, max(map(len, found.sentences))
    if len(found.first_lines) > len({*chain(*sentences)}):
        yield f"warning: {path} has more different labels than words. Check which columns are `text` and `label`."
    if len(found.labels) > _FEW_WORDS and found.labels.count(first := found.labels[0]) == 1:
        line = found.first_lines[first]
        yield f"warning: {path}: only line {line} has the label {first!r}. If it is a title or a header, remove it."
    if longest > 2 and all(word == str(place) for words in sentences for place, word in enumerate(words, 1)):
        yield f"warning: {path}: the words are 1, 2, 3 and so on. Give the number of the words' column."
    if len(sentences) == 1 and longest > _LONGEST_SENTENCE:
        yield f"warning: {path} is one sentence of {longest:,} words. An empty line ends a sentence."
    if len(sentences) > 1 and longest == 1:
        yield f"warning: {path} has one word in every sentence. An empty line ends a sentence."
