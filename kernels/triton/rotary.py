"""Rotary positions. A row of `qkv` has as many pairs to rotate as it has values, so one tile of columns counts both."""

import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import narrow_tiles


@Launcher
@triton.jit(do_not_specialize=["positions", "height"])
def rotary_kernel(
    qkv: tl.tensor,
    turns: tl.tensor,
    positions: tl.tensor,
    partial_sums: tl.tensor,
    height: tl.tensor,
    HALF: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Overwrites the queries and keys. With `partial_sums` it rotates back, and writes each stripe's column sums.

    `HALF` is half of a head, and `WIDTH` a third of a row.
    """
    columns, stripe = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.program_id(1)
    angles = columns % HALF
    lefts = columns // HALF * (2 * HALF) + angles
    a_total = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    b_total = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    value_total = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    for first in range(stripe * ROWS, height, tl.num_programs(1) * ROWS):
        rows = first + tl.arange(0, ROWS)
        inside = (rows < height)[:, None] & (columns < WIDTH)[None, :]
        starts = qkv + rows.to(tl.int64)[:, None] * (3 * WIDTH)
        pairs = starts + lefts[None, :]
        a = tl.load(pairs, inside, other=0.0).to(tl.float32)
        b = tl.load(pairs + HALF, inside, other=0.0).to(tl.float32)
        turn = turns + tl.load(positions + rows, rows < height, other=0)[:, None] * (2 * HALF) + angles[None, :]
        cos, sin = tl.load(turn, inside, other=0.0), tl.load(turn + HALF, inside, other=0.0)
        if partial_sums is not None:
            sin = -sin
            value_total += tl.load(starts + 2 * WIDTH + columns[None, :], inside, other=0.0).to(tl.float32)
        a, b = a * cos - b * sin, b * cos + a * sin
        tl.store(pairs, a, inside)
        tl.store(pairs + HALF, b, inside)
        if partial_sums is not None:
            a_total += a
            b_total += b

    if partial_sums is not None:
        shares = partial_sums + stripe.to(tl.int64) * (3 * WIDTH)
        tl.store(shares + lefts, tl.sum(a_total, 0), columns < WIDTH)
        tl.store(shares + HALF + lefts, tl.sum(b_total, 0), columns < WIDTH)
        tl.store(shares + 2 * WIDTH + columns, tl.sum(value_total, 0), columns < WIDTH)


def rotary(qkv: Tensor, turns: Tensor, positions: Tensor) -> None:
    tiling = narrow_tiles(qkv, 3)
    rotary_kernel[tiling.across, tiling.free_stripes](
        qkv, turns, positions, None, qkv.shape[0], HALF=turns.shape[1] // 2, **tiling.options
    )


def rotary_backward(grad: Tensor, turns: Tensor, positions: Tensor) -> Sums:
    (height, width), tiling = grad.shape, narrow_tiles(grad, 3)
    partial_sums = turns.new_empty((tiling.stripes, width))
    rotary_kernel[tiling.across, tiling.stripes](
        grad, turns, positions, partial_sums, height, HALF=turns.shape[1] // 2, **tiling.options
    )
    return Sums(partial_sums)
