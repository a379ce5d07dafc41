"""Tokens that Megatron's preprocessing wrote, as an input.

They are copied into shards of the corpus's own, without special tokens: sequences get theirs when they are built.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paribus.data.corpus.manifest import PAIR
from paribus.data.corpus.shards import DTYPES, HEADER, MAGIC, VERSION
from paribus.data.io.errors import DataError
from paribus.data.io.plurals import counted
from paribus.data.io.text import decompressed, is_compressed
from paribus.data.prepare.forms import END_OF_DOCUMENT
from paribus.data.tokenizer.tokenizer import Tokenizer

_WINDOW = 1 << 22  # tokens in memory at a time
_OLDER_MAGIC = b"TNTIDX\0\0"
_DTYPES = DTYPES | {code: np.dtype(name) for code, name in {1: "u1", 2: "i1", 3: "<i2", 5: "<i8"}.items()}

Offsets = NDArray[np.int64]
Part = tuple[int, NDArray[np.int32], list[int]]  # a document's number, some of its tokens, their sentences' lengths


def is_index(path: Path) -> bool:
    if ".idx" not in path.suffixes[-2:] or not path.is_file():
        return False
    if path.suffix == ".idx" and path.with_suffix(".bin").is_file():
        return True  # or a damaged pair would be skipped as two files that are not text
    with decompressed(path) as stream:
        return bool(stream.read(len(MAGIC)).startswith((MAGIC, _OLDER_MAGIC)))


def index_of(path: Path) -> Path | None:
    """The index of the pair that `path` names, as either file or as their prefix."""
    if not path.exists():
        path = path.with_name(f"{path.name}.idx")
    elif path.suffix == ".bin" and path.is_file():
        path = path.with_suffix(".idx")
    return path if is_index(path) else None


@dataclass(frozen=True)
class Pair:
    path: Path  # of the index
    dtype: np.dtype[Any]
    sequences: int
    boundaries: int  # the length of the document index

    form_name = PAIR

    @classmethod
    def open(cls, path: Path) -> Pair:
        with path.open("rb") as file:
            header = file.read(HEADER.size)
        if is_compressed(path) or not path.with_suffix(".bin").is_file():
            raise DataError(f"{path} is a Megatron index. Put it and its .bin side by side, both uncompressed.")
        if header.startswith(_OLDER_MAGIC):
            raise DataError(f"{path} is in Megatron's older format. Write it again with `--dataset-impl mmap`.")
        if len(header) < HEADER.size or not header.startswith(MAGIC):
            raise _damaged(path, "it does not start with a whole header")
        _, version, code, sequences, boundaries = HEADER.unpack(header)
        if version != VERSION:
            raise _damaged(path, f"its version is {version}, not {VERSION}")
        if code not in _DTYPES:
            raise _damaged(path, f"its dtype code {code} is not that of integers")
        if path.stat().st_size != HEADER.size + 12 * sequences + 8 * boundaries:
            raise _damaged(path, "its size does not match its header")
        return cls(path, _DTYPES[code], sequences, boundaries)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path.with_suffix(".bin"), self.path

    def parts(self, tokenizer: Tokenizer, notes: Counter[str]) -> Iterator[Part]:
        """A document ends where the index says so, and at each end-of-document token."""
        sentences, documents = self._offsets()
        ends = [id_ for name in END_OF_DOCUMENT if (id_ := tokenizer.special_id(name)) is not None]
        kept = np.ones(tokenizer.size, np.bool_)
        kept[[*(tokenizer.special_ids - {tokenizer.unk}), *ends]] = False
        notes["skipped documents with no text"] += int(np.count_nonzero(np.diff(documents) == 0))
        number, ended = -1, True
        for start, end in _windows(sentences):
            tokens = self._read(start, end).astype(np.int32)
            is_end, is_kept = np.isin(tokens, ends), kept[tokens]
            notes["end-of-document tokens left out"] += int(is_end.sum())
            notes["other special tokens left out"] += int((~is_kept).sum() - is_end.sum())

            # Offsets from here on are within the window, and a span lies between two cuts.
            after_ends = np.flatnonzero(np.concatenate([[ended], is_end[:-1]]))
            starts = np.union1d(after_ends, _within(documents, start, end))
            cuts = np.union1d(np.union1d(starts, _within(sentences, start, end)), [0, len(tokens)])
            numbers = number + np.searchsorted(starts, cuts[:-1], side="right")
            offsets = np.concatenate([[0], np.cumsum(is_kept)])[cuts]
            text, lengths = tokens[is_kept], np.diff(offsets).tolist()
            for first, last in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]):
                yield int(numbers[first]), text[offsets[first] : offsets[last]], [n for n in lengths[first:last] if n]
            number, ended = int(numbers[-1]), bool(is_end[-1])

    def highest_id(self, tokenizer: Tokenizer) -> int:
        """Read the whole pair, and refuse ids that `tokenizer` lacked as it was given. -1 if there are no tokens."""
        highest = -1
        for start, end in _windows(self._offsets()[0]):
            tokens = self._read(start, end)
            highest = max(highest, int(tokens.max()))
            if tokens.min() < 0 or highest >= tokenizer.given_size:
                at = int(np.argmax((tokens < 0) | (tokens.astype(np.int64) >= tokenizer.given_size)))
                raise DataError(
                    f"{self.files[0]}, token {start + at:,}: the id is {tokens[at]}, but the tokenizer's ids are 0 to "
                    f"{tokenizer.given_size - 1}. Give the --tokenizer that this pair was made with."
                )
        return highest

    def opening(self, tokenizer: Tokenizer) -> str:
        return " ".join(tokenizer.decode(self._read(0, 16).tolist()).split())

    def _read(self, start: int, end: int) -> NDArray[np.integer]:
        """Not mapped: a file that shrinks or fails under a map kills the process."""
        return np.fromfile(self.files[0], self.dtype, end - start, offset=start * self.dtype.itemsize)

    def _offsets(self) -> tuple[Offsets, Offsets]:
        """The token offsets at which sequences start, and those at which documents do. Both end with the last's end."""
        with self.path.open("rb") as file:
            file.seek(HEADER.size)
            lengths = np.fromfile(file, "<i4", self.sequences)
            pointers, documents = np.fromfile(file, "<i8", self.sequences), np.fromfile(file, "<i8", self.boundaries)
        sentences = np.zeros(self.sequences + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=sentences[1:])
        if (lengths < 0).any() or (pointers != sentences[:-1] * self.dtype.itemsize).any():
            raise _damaged(self.path, "its sequences do not follow one another")
        if (size := self.files[0].stat().st_size) != (expected := int(sentences[-1]) * self.dtype.itemsize):
            raise _damaged(self.files[0], f"it has {counted(size, 'byte')} where its index says {expected:,}")
        if not documents.any():  # the writer never marked a document's end
            return sentences, sentences
        if documents[0] != 0 or documents[-1] != self.sequences or (documents[1:] < documents[:-1]).any():
            raise _damaged(self.path, "its documents do not add up to the sequences")
        return sentences, sentences[documents]


def check_pairs(pairs: Sequence[Pair], tokenizer: Tokenizer, say: Callable[[str], None]) -> None:
    """A pair does not name its tokenizer, so the user is shown what this one makes of it."""
    highest = max((pair.highest_id(tokenizer) for pair in pairs), default=-1)
    if highest >= 0:
        say(f"With this tokenizer, {pairs[0].files[0]} starts: {pairs[0].opening(tokenizer)!r}")
        if 2 * highest < tokenizer.given_size:
            say(f"warning: no id is above {highest:,} in a vocabulary of {tokenizer.given_size:,}. Check --tokenizer.")


def _windows(sentences: Offsets) -> Iterator[tuple[int, int]]:
    """Runs of whole sequences. Only one that is longer than a window is cut."""
    start = 0
    while start < sentences[-1]:
        end = int(sentences[np.searchsorted(sentences, start + _WINDOW, side="right") - 1])
        yield start, (start := end if end > start else start + _WINDOW)


def _within(offsets: Offsets, start: int, end: int) -> Offsets:
    return offsets[np.searchsorted(offsets, start) : np.searchsorted(offsets, end)] - start


def _damaged(path: Path, reason: str) -> DataError:
    return DataError(f"{path} is not a sound part of a Megatron pair: {reason}. Copy both files again.")
