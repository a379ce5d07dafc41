"""Documents that are in both splits. A validation loss on those measures what the model has memorized."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from paribus.data.corpus.shards import Shard

_COMPARED = 1 << 16  # tokens; documents of one length that start with as many equal ones count as copies


def in_both_splits(train: Sequence[Shard], validation: Sequence[Shard]) -> tuple[int, int]:
    """The number of held-out documents that are also in `train`, token for token, and the number of their tokens."""
    if not validation:
        return 0, 0
    lengths, keys = map(np.concatenate, zip(*_documents(validation), strict=True))
    order = np.argsort(keys)
    lengths, keys, is_copy = lengths[order], keys[order], np.zeros(len(keys), np.bool_)
    for _, trained in _documents(train):
        first = np.searchsorted(keys, trained).clip(max=len(keys) - 1)
        is_copy[first[keys[first] == trained]] = True
    is_copy = is_copy[np.searchsorted(keys, keys)]  # of equal keys, only the first is marked so far
    return int(is_copy.sum()), int(lengths[is_copy].sum())


def _documents(shards: Iterable[Shard]) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """For each shard, its documents' lengths and their 64-bit hashes, which hold within this process."""
    for shard in shards:
        yield (lengths := np.diff(shard.boundaries()[1])), np.fromiter(_hashes(shard, lengths), np.int64)


def _hashes(shard: Shard, lengths: NDArray[np.int64]) -> Iterator[int]:
    with shard.prefix.with_suffix(".bin").open("rb") as file:
        for length in lengths.data:
            yield hash((length, file.read(min(length, _COMPARED) * shard.dtype.itemsize)))
            if length > _COMPARED:
                file.seek((length - _COMPARED) * shard.dtype.itemsize, 1)
