"""Finish the partial sums of up to four ops in one launch, in fp32 and in a fixed order."""

from collections.abc import Sequence
from functools import cache

import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.triton.launch_table import settings
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import ceil_div, launch_options, locate, power_of_two


@triton.jit
def _add_columns(
    into: tl.tensor,
    tile: tl.tensor,
    x: tl.tensor,
    height: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """If `x` has that `tile` of columns, adds their sums to `into`. Returns both as they count for the next matrix."""
    tiles: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    if (tile >= 0) & (tile < tiles):
        columns = tile * COLUMNS + tl.arange(0, COLUMNS)
        total = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
        for first in range(0, height, ROWS):
            offsets, inside = locate(first + tl.arange(0, ROWS), columns, height, WIDTH)
            total += tl.load(x + offsets, inside, other=0.0)
        tl.store(into + columns, tl.load(into + columns, columns < WIDTH) + tl.sum(total, 0), columns < WIDTH)
    return into + WIDTH, tile - tiles


@Launcher
@triton.jit(do_not_specialize=["a_height", "b_height", "c_height", "d_height"])
def add_sums_kernel(
    into: tl.tensor,
    a: tl.tensor,
    a_height: tl.tensor,
    b: tl.tensor,
    b_height: tl.tensor,
    c: tl.tensor,
    c_height: tl.tensor,
    d: tl.tensor,
    d_height: tl.tensor,
    A_WIDTH: tl.constexpr,
    B_WIDTH: tl.constexpr,
    C_WIDTH: tl.constexpr,
    D_WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Accumulates into `into`. The programs go to the matrices in turn, and one that is absent has a width of 0."""
    into, tile = _add_columns(into, tl.program_id(0), a, a_height, A_WIDTH, ROWS, COLUMNS)
    if B_WIDTH > 0:
        into, tile = _add_columns(into, tile, b, b_height, B_WIDTH, ROWS, COLUMNS)
    if C_WIDTH > 0:
        into, tile = _add_columns(into, tile, c, c_height, C_WIDTH, ROWS, COLUMNS)
    if D_WIDTH > 0:
        _add_columns(into, tile, d, d_height, D_WIDTH, ROWS, COLUMNS)


@cache
def _divide(widths: tuple[int, ...], programs: int, tile: int) -> tuple[int, dict[str, int]]:
    """The rows are few, so narrow tiles are what keeps the GPU busy."""
    columns = min(max(power_of_two(ceil_div(sum(widths), programs)), 32), 1024)
    options = {f"{name}_WIDTH": width for name, width in zip("ABCD", widths, strict=True)}
    options |= {"ROWS": tile // columns, "COLUMNS": columns, **launch_options(4)}
    return sum(ceil_div(width, columns) for width in widths), options


def add_sums(sums: Sequence[Sums], into: Tensor) -> None:
    absent, gpu = 4 - len(sums), settings(into.device)
    programs, options = _divide((*[rows.shape[1] for (rows,) in sums], *[0] * absent), gpu.programs, gpu.tile)
    matrices = [each for (rows,) in sums for each in (rows, rows.shape[0])]
    add_sums_kernel[programs,](into, *matrices, *[None, None] * absent, **options)
