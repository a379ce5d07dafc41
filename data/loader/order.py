"""Which sequence each sample of a run is, and which rank takes it."""

import math

import numpy as np
from numpy.typing import NDArray

from paribus.data.loader.hashing import Keys, Stream, draw, stream_keys

_ROUNDS = 6


def shuffled(samples: NDArray[np.int64], size: int, seed: int, stream: Stream = Stream.ORDER) -> NDArray[np.int64]:
    """Map sample numbers to sequences in `range(size)`. Each `size` samples are an epoch, with its own permutation."""
    epochs, places = np.divmod(samples, size)
    keys = stream_keys(seed, stream, epochs)
    side = np.uint64(math.isqrt(size) + 1)
    values = _feistel(places.astype(np.uint64), keys, side)
    # The network permutes side² > size values. Following a cycle until it is back in range permutes `size` of them.
    while (outside := values >= size).any():
        values[outside] = _feistel(values[outside], keys[outside], side)
    return values.astype(np.int64)


def subset_rows(places: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """A subset of n out of `size` rows holds places 0 to n - 1 of one fixed permutation, so that subsets nest."""
    return shuffled(places, size, 0, Stream.SUBSET)


def _feistel(values: Keys, keys: Keys, side: np.uint64) -> Keys:
    left, right = np.divmod(values, side)
    for round_ in range(_ROUNDS):
        left, right = right, (left + draw(keys, right * np.uint64(_ROUNDS) + np.uint64(round_)) % side) % side
    return left * side + right


def deal(lengths: NDArray[np.int64], hands: int) -> NDArray[np.int64]:
    """The hand that gets each sequence: longest first, back and forth, which evens out both counts and tokens."""
    turns = np.arange(len(lengths)) % (2 * hands)
    dealt = np.empty(len(lengths), dtype=np.int64)
    dealt[np.argsort(-lengths, kind="stable")] = np.minimum(turns, 2 * hands - 1 - turns)
    return dealt


def share(lengths: NDArray[np.int64], micro_batch_size: int, rank: int, ranks: int) -> list[NDArray[np.int64]]:
    """A rank's sequences, in as few micro-batches as fit. Dealing again keeps the largest one small."""
    mine = np.flatnonzero(deal(lengths, ranks) == rank)
    count = -(-len(mine) // micro_batch_size)
    parts = deal(lengths[mine], max(count, 1))
    return [mine[parts == part] for part in range(count)]


def check_share(micro_batch_size: int, rank: int, ranks: int) -> None:
    if micro_batch_size < 1 or not 0 <= rank < ranks:
        raise ValueError(f"Cannot make micro-batches of {micro_batch_size} on rank {rank}/{ranks}.")
