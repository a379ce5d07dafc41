"""Training sequences: runs of whole sentences from one document, found through a cached index."""

import copy
import hashlib
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from paribus.data.corpus.shards import Shard
from paribus.data.corpus.stamps import Stamp
from paribus.data.io.errors import DataError
from paribus.data.io.files import atomic_write, cache_folder, json_digest

INDEX_VERSION = 1
MAX_SEQ_LEN = 1 << 16  # a position takes 16 bits of a masking score

_MAGIC = b"PRBSSEQ\0"
_HEADER = struct.Struct("<8sQ32s")  # magic, version, SHA-256 of the fingerprint and the offsets

Offsets = NDArray[np.int64]


@dataclass(frozen=True)
class Index:
    offsets: Offsets  # mapped
    stamp: Stamp


class Sequences:
    """Sequence i is tokens `offsets[i]:offsets[i + 1]` of the shards laid end to end, without [CLS] and [SEP]."""

    def __init__(self, shards: Sequence[Shard], index: Index, fingerprint: str) -> None:
        self.fingerprint = fingerprint
        self._index, self._count = index, len(index.offsets) - 1
        self._rows: Callable[[Offsets], Offsets] = np.asarray
        self._tokens = [shard.map_tokens() for shard in shards]
        self._stamps = [shard.stamp for shard in shards]
        self._shard_starts = np.cumsum([0, *(shard.tokens for shard in shards)])

    def __len__(self) -> int:
        return self._count

    def subset(self, count: int, rows: Callable[[Offsets, int], Offsets]) -> "Sequences":
        """That many. Sequence i of the subset is sequence `rows(i, len(self))` of the whole."""
        if count >= len(self):
            return self
        subset = copy.copy(self)
        subset.fingerprint, subset._count = json_digest([self.fingerprint, count]), count
        subset._rows = lambda indices: rows(indices, len(self))
        return subset

    def __getitem__(self, index: int) -> NDArray[np.integer]:
        return self.take(np.array([range(len(self))[index]]))[0]

    def take(self, indices: NDArray[np.int64]) -> list[NDArray[np.integer]]:
        """Copies of these sequences. Each file is checked before it is read, and after, for a change meanwhile."""
        indices = self._rows(indices)
        self._index.stamp.check(is_cache=True)
        starts, ends = self._index.offsets[indices], self._index.offsets[indices + 1]
        self._index.stamp.check(is_cache=True)
        shards = np.searchsorted(self._shard_starts, starts, side="right") - 1
        base = self._shard_starts[shards]
        spans = zip(shards.tolist(), (starts - base).tolist(), (ends - base).tolist(), strict=True)
        stamps = [self._stamps[shard] for shard in set(shards.tolist())]
        for stamp in stamps:
            stamp.check()
        texts = [self._tokens[shard][start:end].copy() for shard, start, end in spans]
        for stamp in stamps:
            stamp.check()
        return texts


def pack_sentences(sentences: Offsets, documents: Offsets, room: int) -> Offsets:
    """The offsets at which sequences end, when each takes as many of its document's sentences as fit in `room`.

    A longer sentence is cut every `room` tokens, and its last piece counts as a sentence.
    """
    lengths = np.diff(sentences)
    overlong = np.flatnonzero(lengths > room)
    cuts = (lengths[overlong] - 1) // room
    cut_sentence = np.repeat(overlong, cuts)
    cut_number = np.arange(1, len(cut_sentence) + 1) - np.repeat(np.cumsum(cuts) - cuts, cuts)
    bounds = np.insert(sentences, cut_sentence + 1, sentences[cut_sentence] + room * cut_number)

    starts = bounds[: np.searchsorted(bounds, bounds[-1])]
    limits = np.minimum(starts + room, documents[np.searchsorted(documents, starts, side="right")])
    following = (np.searchsorted(bounds, limits, side="right") - 1).data
    # Only this walk is sequential, and it takes one step a sequence whatever the documents' sizes.
    ends, at, last = array("q"), 0, len(starts)
    while at < last:
        at = following[at]
        ends.append(at)
    return bounds[np.asarray(ends, dtype=np.int64)]


def sequence_offsets(shards: Iterable[Shard], room: int) -> Iterator[Offsets]:
    """The offsets that `Sequences` needs, a shard at a time."""
    yield np.zeros(1, dtype=np.int64)
    base = 0
    for shard in shards:
        yield base + pack_sentences(*shard.boundaries(), room)
        base += shard.tokens


def cached_offsets(folder: Path, name: str, fingerprint: str, build: Callable[[], Iterable[Offsets]]) -> Index:
    """Map the index from `folder` or the user's cache. If neither has a sound one, build it in the first that can."""
    name = f"{name}-{fingerprint[:16]}.v{INDEX_VERSION}.seq"
    paths = [folder / name]
    if cache := cache_folder():
        paths.append(cache / "sequences" / name)
    for path in paths:
        if index := _read(path, fingerprint):
            return index
    failures = []
    for path in paths:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if (index := _read(path, fingerprint)) is None:  # or another rank built it while this one waited
                    _write(path, fingerprint, build())
                    index = _read(path, fingerprint)
            if index:
                return index
        except (OSError, NotImplementedError) as error:  # the latter: a file system without locks
            failures.append(f"{path.parent} ({error})")
    raise DataError(f"Cannot write the sequence index in {' or '.join(failures)}. Set XDG_CACHE_HOME to a free folder.")


def _write(path: Path, fingerprint: str, parts: Iterable[Offsets]) -> None:
    digest = hashlib.sha256(fingerprint.encode())
    with atomic_write(path) as file:
        file.seek(_HEADER.size)
        for part in parts:
            block = part.astype("<i8").tobytes()
            digest.update(block)
            file.write(block)
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, INDEX_VERSION, digest.digest()))


def _read(path: Path, fingerprint: str) -> Index | None:
    """None if the file is missing, damaged or made for other sequences."""
    try:
        stamp = Stamp.of(path)
        content = np.asarray(np.memmap(path, np.uint8, "r"))
    except (OSError, ValueError):
        return None
    digest = hashlib.sha256(fingerprint.encode())
    digest.update(content[_HEADER.size :].data)
    if content[: _HEADER.size].tobytes() != _HEADER.pack(_MAGIC, INDEX_VERSION, digest.digest()):
        return None
    return Index(content[_HEADER.size :].view("<i8"), stamp)
