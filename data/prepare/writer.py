"""Tokenize documents into shards, in steps that an interrupted run can continue from."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from paribus.data.corpus.manifest import DROPPED, PROGRESS, WORD_TOKENS, CorpusRecord, ShardEntry, Split
from paribus.data.corpus.shards import ShardWriter
from paribus.data.io.files import file_digest
from paribus.data.prepare.blocks import END, Block, NumberedFiles, Place, map_blocks
from paribus.data.prepare.inspection import inspect_sentences
from paribus.data.prepare.megatron import Pair
from paribus.data.prepare.readers import Source, TextFile
from paribus.data.prepare.workers import Workers
from paribus.data.tokenizer.tokenizer import Tokenizer


class Piece(NamedTuple):
    """Some of a document's sentences."""

    place: Place
    tokens: bytes  # of int32s; a short array takes many times as long to unpickle
    lengths: list[int]
    unknown: int  # tokens
    notes: dict[str, int] | None = None  # not a Counter, which is slow to make and to unpickle


class Progress(CorpusRecord):
    """All documents before `place` are in `shards` and in the reports."""

    place: Place = (0, 0)
    lengths: list[Counter[int]]  # for each input, its documents by number of tokens


def held_out(document: int, fraction: Fraction) -> bool:
    """Documents 1, 1 + 1/fraction, 1 + 2/fraction, ...: two documents are enough for both splits to have one."""
    part, whole = fraction.as_integer_ratio()
    return document > 0 and (1 - document) * part % whole < part


class CorpusWriter:
    def __init__(
        self, out: Path, sources: Sequence[Sequence[Source]], tokenizer: Tokenizer, progress: Progress, workers: Workers
    ):
        """`tokenizer` is the one in `out`, from where the workers load it."""
        self._out, self._tokenizer, self._progress, self._workers = out, tokenizer, progress, workers
        self._files = list(chain.from_iterable(sources))
        self._inputs = [number for number, files in enumerate(sources) for _ in files]  # of each file
        self._fraction = Fraction(str(progress.recipe.validation))
        self._documents = sum(entry.documents for entry in progress.shards)
        self._open: dict[Split, ShardWriter] = {}

    def run(self, advance: Callable[[int], None]) -> None:
        """Write all that remains, and tell `advance` how many tokens the corpus has so far."""
        tokens = finished = sum(entry.tokens for entry in self._progress.shards)
        try:
            for place, pieces in groupby(self._pieces_left(), lambda piece: piece.place):
                input_ = self._inputs[place[0]]
                if place[1] == END:
                    self._progress.inputs[input_].add(next(pieces).notes or {})
                    continue
                if tokens - finished >= self._progress.recipe.shard_tokens:
                    self._finish_shards(place)
                    finished = tokens
                tokens += self._write_document(input_, pieces)
                advance(tokens)
            self._finish_shards((len(self._files), 0))
        finally:
            for shard in self._open.values():
                shard.close()

    def _pieces_left(self) -> Iterator[Piece]:
        start, language = self._progress.place, self._progress.recipe.language
        encode = partial(_encode, self._out if self._workers.count else self._tokenizer, language)
        left = list(enumerate(self._files))[start[0] :]
        for is_text, run in groupby(left, lambda file: isinstance(file[1], TextFile)):
            if is_text:
                yield from map_blocks(self._workers, encode, cast(NumberedFiles, run), language, start)
            else:
                for file, pair in run:
                    yield from self._copy(file, cast(Pair, pair), start)

    def _copy(self, file: int, pair: Pair, start: Place) -> Iterator[Piece]:
        notes: Counter[str] = Counter()
        for number, tokens, lengths in pair.parts(self._tokenizer, notes):
            if (file, number) >= start:
                yield Piece((file, number), tokens.tobytes(), lengths, _unknown(tokens, self._tokenizer))
        yield Piece((file, END), b"", [], 0, notes)

    def _write_document(self, input_: int, pieces: Iterator[Piece]) -> int:
        report, shard, size = self._progress.inputs[input_], None, 0
        for _, tokens, lengths, unknown, notes in pieces:
            if notes:
                report.add(notes)
            if lengths:
                shard = shard or self._start_document()
                shard.write(np.frombuffer(tokens, np.int32), lengths)
                size += sum(lengths)
                report.sentences += len(lengths)
                report.unknown_tokens += unknown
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


_load_once = cache(Tokenizer.load)  # for a worker, which serves one corpus


def _encode(source: Tokenizer | Path, language: str, block: Block) -> list[Piece]:
    tokenizer = _load_once(source) if isinstance(source, Path) else source
    # Byte-level tokenizers keep the space between sentences.
    texts = [
        [" " + text if number or span.continues else text for number, text in enumerate(span.sentences(language))]
        for span in block
    ]
    encoded = iter(tokenizer.encode(list(chain.from_iterable(texts))))
    pieces = []
    for span, own in zip(block, texts, strict=True):
        sentences = [ids for _ in own if (ids := next(encoded))]
        tokens = np.fromiter(chain.from_iterable(sentences), np.int32)
        notes = span.notes or {DROPPED: tokenizer.dropped(own), WORD_TOKENS: len(tokens), **inspect_sentences(own)}
        pieces.append(
            Piece(span.place, tokens.tobytes(), list(map(len, sentences)), _unknown(tokens, tokenizer), notes)
        )
    return pieces


def _unknown(tokens: NDArray[np.int32], tokenizer: Tokenizer) -> int:
    return 0 if tokenizer.unk is None else int(np.count_nonzero(tokens == tokenizer.unk))
