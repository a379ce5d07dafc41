"""The generator of `paribus.kernels.contract.dropout`."""

import triton
import triton.language as tl

from paribus.kernels.contract import dropout as specification
from paribus.kernels.contract.backend import Packing
from paribus.kernels.contract.dropout import Dropout

_WEYL = tl.constexpr(specification.WEYL)
_ROW_WEYL = tl.constexpr(specification.WEYL * specification.MAX_EXTENT % 2**32)
_MIX_1, _MIX_2 = tl.constexpr(specification.MIX_1), tl.constexpr(specification.MIX_2)
_STEP, _TWO_STEPS = tl.constexpr(specification.STEP), tl.constexpr(specification.STEP**2 % 2**32)
_PATCH = tl.constexpr(specification.PATCH)
_MIX64_1, _MIX64_2 = tl.constexpr(specification.MIX64_1), tl.constexpr(specification.MIX64_2)

# For `do_not_specialize`. `keys` is read by the element, and may be a slice of any alignment.
VARYING = ["keys", "site", "threshold"]


def dropout_arguments(dropout: Dropout, packing: Packing | None) -> tuple[object, ...]:
    """`keys`, `site`, `threshold` and `keep_scale`."""
    # As signed bits: from 2^31 on, which is a rate of one half, Triton would type it int64 and compile again.
    threshold = (dropout.threshold + 2**31) % 2**32 - 2**31
    return packing and packing.keys, dropout.site, threshold, dropout.scale


@triton.jit
def _mix64(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 30)) * _MIX64_1
    x = (x ^ (x >> 27)) * _MIX64_2
    return x ^ (x >> 31)


@triton.jit
def open_stream(site: tl.tensor, key: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The low and high halves of a stream. In attention, `site` includes the head."""
    stream = _mix64(_mix64(site.to(tl.uint64)) ^ key.to(tl.uint64))
    return stream.to(tl.uint32), (stream >> 32).to(tl.uint32)


@triton.jit
def _count(rows: tl.tensor, columns: tl.tensor, low: tl.tensor) -> tl.tensor:
    """`rows` and `columns` broadcast against each other, and only their sum is a full tile."""
    return (tl.cast(rows, tl.uint32) * _ROW_WEYL + low) + tl.cast(columns, tl.uint32) * _WEYL


@triton.jit
def _mix(x: tl.tensor, high: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 16) ^ high) * _MIX_1
    return x ^ (x >> 15)


@triton.jit
def keep_scores(
    low: tl.tensor,
    high: tl.tensor,
    first_query: tl.tensor,
    first_key: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    threshold: tl.tensor,
) -> tl.tensor:
    """Which scores of a tile are kept. It starts at multiples of 16, and `queries` and `keys` count from there.

    The counter is a sum over groups of their bits, each of which a thread either shares or has as a constant. Only so
    does the compiler see that the four scores of a patch have one hash.
    """
    x = _count(queries & 6, keys & 6, _count(first_query, first_key, low))
    x = _count(queries & -16, keys & -16, _count(queries & 1, keys & 1, x))
    by_query, by_key = tl.where((queries & _PATCH) != 0, _TWO_STEPS, 1), tl.where((keys & _PATCH) != 0, _STEP, 1)
    return _mix(x, high) * (by_query.to(tl.uint32) * by_key.to(tl.uint32) * _MIX_2) >= threshold.to(tl.uint32)


@triton.jit
def keep_features(
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    positions: tl.tensor,
    keys: tl.tensor,
    site: tl.tensor,
    threshold: tl.tensor,
) -> tl.tensor:
    """Which elements of a tile of `[tokens, width]` are kept."""
    low, high = open_stream(site, tl.load(keys + rows, rows < height, other=0))
    position = tl.load(positions + rows, rows < height, other=0)
    x = _count(position[:, None], columns[None, :], low[:, None])
    return _mix(x, high[:, None]) * _MIX_2 >= threshold.to(tl.uint32)
