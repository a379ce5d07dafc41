"""How the memory-bound kernels divide a contiguous matrix among programs.

A kernel that also sums columns runs a fixed number of programs. Each loops over a stripe (every n-th tile of rows) and
writes one row of partial sums, which `add_sums` adds up. So the order of every sum follows from the shape alone.
"""

from functools import lru_cache
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.triton.launch_table import settings

LOG2_E = tl.constexpr(1.4426950408889634)


class Tiles(NamedTuple):
    down: int
    across: int
    stripes: int
    free_stripes: int  # with no partial sums to pay for, more are free, and they hide more latency
    options: dict[str, int]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def launch_options(warps: int) -> dict[str, int]:
    return {
        "num_warps": warps,
        "num_stages": 1,  # staging loads in shared memory would only cost occupancy
        "maxnreg": 128,  # room for 16 warps; with no limit stated, ptxas spills to reach a rounder count
        "enable_fp_fusion": True,
    }


@lru_cache(256)
def _divide(height: int, width: int, columns: int, elements: int, warps: int, programs: int) -> Tiles:
    rows = max(elements // columns, 1)
    down, across = ceil_div(height, rows), ceil_div(width, columns)
    options = {"WIDTH": width, "ROWS": rows, "COLUMNS": columns, **launch_options(min(warps, 16))}
    stripes = min(down, max(programs // across, 1))
    return Tiles(down, across, stripes, min(4 * stripes, down), options)


def tiles(x: Tensor, max_columns: int = 1024) -> Tiles:
    """At 1024 columns four warps lie side by side, so that a thread sums its columns without talking to another."""
    (height, width), gpu = x.shape, settings(x.device)
    columns = min(power_of_two(width), max_columns)
    return _divide(height, width, columns, gpu.tile, max(columns // 256, 4), gpu.programs)


def narrow_tiles(x: Tensor, parts: int) -> Tiles:
    """Of one of the equal `parts` of a row, for kernels that hold a tile of each. A thread has 8 elements of a tile.

    At 128 columns, few threads idle at a width such as 1152. Warps then lie one below another, so a kernel accumulates
    whole tiles, and sums their columns after its loop.
    """
    (height, width), gpu = x.shape, settings(x.device)
    return _divide(height, width // parts, min(power_of_two(width // parts), 128), gpu.tile // 2, 4, gpu.programs)


def whole_rows(x: Tensor) -> Tiles:
    return tiles(x, 2**31)


def row_to_a_warp(x: Tensor) -> Tiles:
    """For kernels that sum along rows only. Within one warp that takes shuffles, and no barrier."""
    height, width = x.shape
    columns = power_of_two(width)
    return _divide(height, width, columns, settings(x.device).tile // 2, ceil_div(columns, 1024), height)


@triton.jit
def locate(rows: tl.tensor, columns: tl.tensor, height: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The offsets of a tile's elements, and which of them exist. 70,345 rows of BERT's logits overflow int32."""
    offsets = rows.to(tl.int64)[:, None] * width + columns[None, :]
    return offsets, (rows < height)[:, None] & (columns < width)[None, :]


@triton.jit
def load_vector(vector: tl.tensor, columns: tl.tensor, width: tl.tensor) -> tl.tensor:
    """One value a column, as a tile of one row."""
    return tl.load(vector + columns[None, :], columns[None, :] < width, other=0.0)
