"""Counter-based randomness. These functions define every run's order and masks, so they must never change."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Stream(IntEnum):
    """What a seed is used for. Each use gets numbers that are independent of the others'."""

    ORDER = 0
    MASKS = 1
    VALIDATION = 2
    DROPOUT = 3
    SUBSET = 4


def draw(keys: Keys, counters: NDArray[np.integer] | int) -> Keys:
    """Output number `counter`, from 0, of SplitMix64 seeded with `key`. One to one in each argument."""
    x = keys + (np.array(counters, dtype=np.uint64, ndmin=1) + np.uint64(1)) * _GOLDEN
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(bits: Keys) -> NDArray[np.float64]:
    """In [0, 1)."""
    return (bits >> np.uint64(11)).astype(np.int64) * np.float64(2.0**-53)


def stream_keys(seed: int, stream: Stream, counters: NDArray[np.integer]) -> Keys:
    """One key for each counter."""
    return draw(draw(np.array([seed % 2**64], dtype=np.uint64), stream), counters)
