"""The specification of dropout. Every backend computes these same bits, and computes them again in backward.

A site (one use of dropout in one model), a head and a sequence's key give a 64-bit stream:

    stream = mix64(mix64(site + head) ^ key)            head is 0 outside attention

An element is counted within its stream by `row`, its position in the sequence, and `column`, its feature; both are
below 65536. With `low` and `high` the halves of the stream, in unsigned 32-bit arithmetic:

    x = (row * 65536 + column) * WEYL + low
    x = (x ^ (x >> 16) ^ high) * MIX_1
    x = (x ^ (x >> 15)) * MIX_2
    keep = x >= threshold

Nothing depends on where a sequence lies in its batch, which is why a run is the same run on any number of ranks.

In attention `row` is a query and `column` a key, both numbered in reading order. There the hash would cost as much as
the softmax, so a patch of four scores shares one. The patch is rows r and r + 8 by columns c and c + 8, because tensor
cores leave those four in one thread, whether scores are held by query or by key. `x` is that of (r, c). For (r, c + 8),
(r + 8, c) and (r + 8, c + 8) it is multiplied by STEP once, twice and three times: steps of a Lehmer generator.
"""

from dataclasses import dataclass
from functools import cached_property

WEYL = 0x9E3779B1
MIX_1, MIX_2 = 0x7FEB352D, 0x846CA68B  # Chris Wellons's lowbias32
MIX64_1, MIX64_2 = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB  # the finalizer of SplitMix64
STEP = 0x93D765DD  # Steele and Vigna (2021) found it good in the spectral test
MAX_EXTENT, PATCH = 1 << 16, 8

_WORD = (1 << 64) - 1


def mix64(x: int) -> int:
    x &= _WORD
    x = ((x ^ (x >> 30)) * MIX64_1) & _WORD
    x = ((x ^ (x >> 27)) * MIX64_2) & _WORD
    return x ^ (x >> 31)


def site_key(*path: int) -> int:
    """Name a site by integers, such as seed, model, layer and place in the layer.

    The key lies in [2^62, 2^63), so that Triton always types it int64 and never compiles a kernel again for it.
    """
    key = 0
    for part in path:
        key = mix64(key + part + 0x9E3779B97F4A7C15)
    return key >> 2 | 1 << 62


@dataclass(frozen=True)
class Dropout:
    rate: float
    site: int  # from `site_key`

    @cached_property
    def threshold(self) -> int:
        """An unsigned 32-bit number."""
        return int(self.rate * 2**32)

    @cached_property
    def scale(self) -> float:
        """What a kept element is multiplied by."""
        return 1 / (1 - self.rate)


NO_DROPOUT = Dropout(0.0, site_key(0))
