"""Finding a program's sequence, and moving tiles of one head in and out of it."""

import triton
import triton.language as tl


@triton.jit
def find_sequence(cu_seqlens: tl.tensor, prefixes: tl.tensor, prefix: tl.tensor) -> tuple[tl.tensor, ...]:
    """The sequence's first row, length, origin, step and prefix. That row is int64; offsets from it fit int32."""
    start = tl.load(cu_seqlens + tl.program_id(2))
    length = tl.load(cu_seqlens + tl.program_id(2) + 1) - start
    prefix += tl.load(prefixes + tl.program_id(2), prefix == 0, other=0)
    is_reversed = (prefix < 0).to(tl.int32)
    return start.to(tl.int64), length, is_reversed * (length - 1), 1 - 2 * is_reversed, tl.abs(prefix)


@triton.jit
def load_tile(
    head: tl.tensor,
    places: tl.tensor,
    exists: tl.tensor,
    STRIDE: tl.constexpr,
    SIZE: tl.constexpr,
    FEATURES: tl.constexpr,
    TRANSPOSED: tl.constexpr = False,
) -> tl.tensor:
    """`[places, FEATURES]` or its transpose, with zeros beyond the sequence and beyond the head's `SIZE`."""
    features = tl.arange(0, FEATURES)
    if TRANSPOSED:
        places, exists, features = places[None, :], exists[None, :], features[:, None]
    else:
        places, exists, features = places[:, None], exists[:, None], features[None, :]
    return tl.load(head + (places * STRIDE + features), exists & (features < SIZE), other=0.0)


@triton.jit
def load_both_ways(
    head: tl.tensor,
    places: tl.tensor,
    exists: tl.tensor,
    STRIDE: tl.constexpr,
    SIZE: tl.constexpr,
    FEATURES: tl.constexpr,
    VOLTA: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """A tile and its transpose. For sm_70 `tl.trans` compiles to wrong code, so there it is loaded twice."""
    tile = load_tile(head, places, exists, STRIDE, SIZE, FEATURES)
    return tile, load_tile(head, places, exists, STRIDE, SIZE, FEATURES, True) if VOLTA else tl.trans(tile)


@triton.jit
def store_tile(
    head: tl.tensor, places: tl.tensor, exists: tl.tensor, tile: tl.tensor, STRIDE: tl.constexpr, SIZE: tl.constexpr
) -> None:
    features = tl.arange(0, tile.shape[1])[None, :]
    tl.store(head + (places[:, None] * STRIDE + features), tile, exists[:, None] & (features < SIZE))


@triton.jit
def store_sums(sums: tl.tensor, PART: tl.constexpr, total: tl.tensor, WIDTH: tl.constexpr, SIZE: tl.constexpr) -> None:
    """Write this program's share of the bias's gradient, for the queries (`PART` 0), keys (1) or values (2)."""
    row, features = tl.program_id(2).to(tl.int64) * tl.num_programs(0) + tl.program_id(0), tl.arange(0, total.shape[0])
    tl.store(sums + (3 * row + PART) * WIDTH + tl.program_id(1) * SIZE + features, total, features < SIZE)


@triton.jit
def store_and_sum(
    head: tl.tensor, places: tl.tensor, exists: tl.tensor, tile: tl.tensor, STRIDE: tl.constexpr, SIZE: tl.constexpr
) -> tl.tensor:
    """Store a tile, and read it back from the cache to sum its rows.

    Summing a GEMM's rows where they lie does not compile for sm_70, and makes later GPUs spill.
    """
    store_tile(head, places, exists, tile, STRIDE, SIZE)
    tl.debug_barrier()
    return tl.sum(load_tile(head, places, exists, STRIDE, SIZE, tile.shape[1]).to(tl.float32), 0)
