"""Tokenize documents into shards, in steps that an interrupted run can continue from."""

import math
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paribus.data.corpus.manifest import DROPPED, PROGRESS, CorpusRecord, ShardEntry, Split
from paribus.data.corpus.shards import ShardWriter
from paribus.data.io.files import file_digest
from paribus.data.loader.prefetch import prefetch
from paribus.data.prepare.forms import Context
from paribus.data.prepare.megatron import Pair
from paribus.data.prepare.readers import Source, TextFile
from paribus.data.tokenizer.tokenizer import Tokenizer

Place = tuple[int, int]  # a file's number among all inputs' files, and a document's number in that file
Block = list[tuple[Place, list[str]]]

_BLOCK_CHARACTERS = 1 << 19


class Piece(NamedTuple):
    """Some of a document's sentences."""

    place: Place
    tokens: NDArray[np.int32]
    lengths: list[int]
    dropped: int = 0  # characters


class Progress(CorpusRecord):
    """All documents before `place` are in `shards` and in the reports."""

    place: Place = (0, 0)
    lengths: list[Counter[int]]  # for each input, its documents by number of tokens


def held_out(document: int, fraction: Fraction) -> bool:
    """Documents 1, 1 + 1/fraction, 1 + 2/fraction, ...: two documents are enough for both splits to have one."""
    return document > 0 and math.ceil(document * fraction) > math.ceil((document - 1) * fraction)


class CorpusWriter:
    def __init__(self, out: Path, sources: Sequence[Sequence[Source]], tokenizer: Tokenizer, progress: Progress):
        self._out, self._tokenizer, self._progress = out, tokenizer, progress
        self._files = [(number, source) for number, files in enumerate(sources) for source in files]
        self._fraction = Fraction(str(progress.recipe.validation))
        self._documents = sum(entry.documents for entry in progress.shards)
        self._open: dict[Split, ShardWriter] = {}
        # Reading runs ahead of writing, so a file's notes wait here until all its documents are written.
        self._notes: deque[tuple[int, Counter[str]]] = deque()

    def run(self, advance: Callable[[int], None]) -> None:
        """Write all that remains, and tell `advance` how many tokens the corpus has so far."""
        tokens = sum(entry.tokens for entry in self._progress.shards)
        try:
            with closing(self._pieces_left()) as remaining:
                for place, pieces in groupby(remaining, lambda piece: piece.place):
                    self._collect_notes(before=place[0])
                    if sum(shard.tokens for shard in self._open.values()) >= self._progress.recipe.shard_tokens:
                        self._finish_shards(place)
                    tokens += self._write_document(self._files[place[0]][0], pieces)
                    advance(tokens)
            self._collect_notes(before=len(self._files))
            self._finish_shards((len(self._files), 0))
        finally:
            for shard in self._open.values():
                shard.close()

    def _pieces_left(self) -> Generator[Piece, None, None]:
        texts: list[tuple[int, TextFile]] = []  # neighbours share blocks, since files can be small
        for file in range(self._progress.place[0], len(self._files)):
            if isinstance(source := self._files[file][1], TextFile):
                texts.append((file, source))
            else:
                yield from self._tokenize(texts)
                texts = []
                yield from self._copy(file, source)
        yield from self._tokenize(texts)

    def _new_notes(self, file: int) -> Counter[str]:
        self._notes.append((file, Counter()))
        return self._notes[-1][1]

    def _copy(self, file: int, pair: Pair) -> Iterator[Piece]:
        start = self._progress.place
        for number, tokens, lengths in pair.parts(self._tokenizer, self._new_notes(file)):
            if (file, number) >= start:
                yield Piece((file, number), tokens, lengths)

    def _tokenize(self, texts: Iterable[tuple[int, TextFile]]) -> Iterator[Piece]:
        with closing(prefetch(self._encode, self._blocks(texts))) as blocks:
            yield from chain.from_iterable(blocks)

    def _documents_left(self, texts: Iterable[tuple[int, TextFile]]) -> Iterator[tuple[Place, Iterator[str]]]:
        start = self._progress.place
        for file, text in texts:
            context = Context(self._progress.recipe.language, self._new_notes(file))
            for number, sentences in enumerate(text.documents(context)):
                if (file, number) >= start:
                    yield (file, number), iter(sentences)
                else:
                    deque(sentences, maxlen=0)

    def _blocks(self, files: Iterable[tuple[int, TextFile]]) -> Iterator[Block]:
        """Enough sentences at a time to keep the tokenizer's threads busy. A document may span blocks."""
        block: Block = []
        size = 0
        for place, sentences in self._documents_left(files):
            texts: list[str] = []
            block.append((place, texts))
            for number, sentence in enumerate(sentences):
                texts.append(" " + sentence if number else sentence)  # byte-level tokenizers keep the space
                size += len(sentence) + 16  # a tiny sentence still takes memory in the tokenizer
                if size >= _BLOCK_CHARACTERS:
                    yield block
                    texts = []
                    block, size = [(place, texts)], 0
            size += 64  # so that a run of empty documents fills a block too
            if size >= _BLOCK_CHARACTERS:
                yield block
                block, size = [], 0
        yield block

    def _encode(self, block: Block) -> list[Piece]:
        encoded = iter(self._tokenizer.encode([text for _, texts in block for text in texts]))
        pieces = []
        for place, texts in block:
            sentences = [ids for _ in texts if (ids := next(encoded))]
            tokens = np.fromiter(chain.from_iterable(sentences), np.int32)
            pieces.append(Piece(place, tokens, list(map(len, sentences)), self._tokenizer.dropped(texts)))
        return pieces

    def _write_document(self, input_: int, pieces: Iterator[Piece]) -> int:
        report, shard, size = self._progress.inputs[input_], None, 0
        for _, tokens, lengths, dropped in pieces:
            if dropped:
                report.notes[DROPPED] += dropped
            if lengths:
                shard = shard or self._start_document()
                shard.write(tokens, lengths)
                size += len(tokens)
                report.sentences += len(lengths)
                if self._tokenizer.unk is not None:
                    report.unknown_tokens += int(np.count_nonzero(tokens == self._tokenizer.unk))
        if size:
            report.documents += 1
            report.tokens += size
            self._progress.lengths[input_][size] += 1
        else:
            report.notes["skipped documents with no text"] += 1
        return size

    def _start_document(self) -> ShardWriter:
        split: Split = "validation" if held_out(self._documents, self._fraction) else "train"
        self._documents += 1
        if split not in self._open:
            number = sum(entry.split == split for entry in self._progress.shards)
            self._open[split] = ShardWriter(self._out / f"{split}-{number:05}", self._tokenizer.size)
        self._open[split].start_document()
        return self._open[split]

    def _collect_notes(self, before: int) -> None:
        while self._notes and self._notes[0][0] < before:
            file, notes = self._notes.popleft()
            self._progress.inputs[self._files[file][0]].notes.update(+notes)

    def _finish_shards(self, place: Place) -> None:
        for split, shard in sorted(self._open.items()):
            shard.finish()
            entry = ShardEntry(
                name=shard.prefix.name,
                split=split,
                documents=shard.documents,
                tokens=shard.tokens,
                bin_sha256=file_digest(shard.prefix.with_suffix(".bin")),
                idx_sha256=file_digest(shard.prefix.with_suffix(".idx")),
            )
            self._progress.shards.append(entry)
        self._open.clear()
        self._progress.place = place
        self._progress.write(self._out / PROGRESS)
