"""Text files as blocks of sentences, shared out among the workers.

A worker reads small files itself. A large one can only be read from its start, so the caller reads it and hands out its
paragraphs. The sentences are the same either way, wherever a block ends.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

from paribus.data.io.rows import Arrow, Parquet
from paribus.data.io.text import decompressed
from paribus.data.prepare import forms
from paribus.data.prepare.readers import TextFile
from paribus.data.prepare.workers import Workers

T = TypeVar("T")
Place = tuple[int, int]  # a file's number among all inputs' files, and a document's number in that file

END = -1  # in place of a document's number, after a file's last document

_BLOCK_CHARACTERS = 1 << 19
_OPENING = 1024  # opening a file costs as much as this many of its bytes
_SMALL_FILE = 2 << 20  # bytes once decompressed; all its tokens are held at once


class Span(NamedTuple):
    """Some of a document's paragraphs."""

    place: Place
    form: forms.Form | None  # None if they are sentences already
    texts: list[str]
    continues: bool = False  # whether the document has sentences before these
    notes: Counter[str] | None = None  # at a file's END, what was skipped or repaired in it

    def sentences(self, language: str) -> Iterator[str]:
        for text in self.texts:
            yield from forms.sentences(self.form, text, language) if self.form else [text]


Block = list[Span]
Work = Callable[[Block], list[T]]
NumberedFiles = Iterable[tuple[int, TextFile]]


def map_blocks(workers: Workers, work: Work[T], files: NumberedFiles, language: str, start: Place) -> Iterator[T]:
    """All that `work` makes of the documents from `start` on, in order."""

    def tasks() -> Iterator[Callable[[], list[T]]]:
        sized = ((file, _text_size(file[1]) if workers.count else math.inf) for file in files)
        for small, run in groupby(sized, lambda pair: pair[1] <= _SMALL_FILE):
            if small:
                for batch in batches(run, lambda pair: int(pair[1])):
                    yield partial(_read_and_work, work, [file for file, _ in batch], language, start)
            else:
                for block in _blocks((file for file, _ in run), language, start):
                    yield partial(work, block)

    return chain.from_iterable(workers.map(_run, tasks()))


def batches(items: Iterable[T], cost: Callable[[T], int]) -> Iterator[list[T]]:
    """Neighbours that cost as much as a block's characters, and so are worth a trip to a worker."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += cost(item)
        if total >= _BLOCK_CHARACTERS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def file_cost(path: Path) -> int:
    return path.stat().st_size + _OPENING


def _text_size(text: TextFile) -> float:
    """Known only as far as a small file goes. Parquet and Arrow compress inside, so their bytes tell nothing."""
    if text.container in (Parquet.kind, Arrow.kind):
        return math.inf
    with decompressed(text.path) as stream:
        return len(stream.read(_SMALL_FILE)) + _OPENING


def _run(task: Callable[[], T]) -> T:
    return task()


def _read_and_work(work: Work[T], files: NumberedFiles, language: str, start: Place) -> list[T]:
    return [result for block in _blocks(files, language, start) for result in work(block)]


def _blocks(files: NumberedFiles, language: str, start: Place) -> Iterator[Block]:
    def spans() -> Iterator[Span]:
        for file, text in files:
            context = forms.Context(language, Counter())
            for number, paragraphs in enumerate(text.paragraphs(context)):
                if (file, number) >= start:
                    yield from _spans((file, number), text.form, paragraphs, language)
                else:
                    deque(paragraphs, maxlen=0)
            yield Span((file, END), None, [], notes=context.notes)

    return batches(spans(), lambda span: 64 + sum(map(_text_cost, span.texts)))  # empty documents fill a block too


def _spans(place: Place, form: forms.Form, paragraphs: Iterable[str], language: str) -> Iterator[Span]:
    """At least one. A paragraph that would overflow a block is split here, so that it can be spread over several."""
    span = None
    for huge, texts in groupby(paragraphs, lambda text: len(text) > _BLOCK_CHARACTERS):
        if huge:
            texts = (sentence for text in texts for sentence in forms.sentences(form, text, language))
        for batch in batches(texts, _text_cost):
            continues: bool = span is not None and (span.continues or any(span.sentences(language)))
            span = Span(place, None if huge else form, batch, continues)
            yield span
    if span is None:
        yield Span(place, form, [])


def _text_cost(text: str) -> int:
    return len(text) + 16  # a tiny one still takes memory in the tokenizer
