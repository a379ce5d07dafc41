"""Sums over rows, in fp32 and in a fixed order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.triton.settings import settings
from paribus.kernels.triton.tiles import Tiles, ceil_div, locate, power_of_two, tiles


@triton.jit(do_not_specialize=["height"])
def column_sum_kernel(
    x: tl.tensor, sums: tl.tensor, height: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    """Writes one row of `sums` for each stripe of `x`."""
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    stripe = tl.program_id(1)
    total = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    for first in range(stripe * ROWS, height, tl.num_programs(1) * ROWS):
        offsets, inside = locate(first + tl.arange(0, ROWS), columns, height, width)
        total += tl.load(x + offsets, inside, other=0.0).to(tl.float32)
    tl.store(sums + stripe.to(tl.int64) * width + columns, tl.sum(total, 0), columns < width)


def _sum_stripes(x: Tensor, tiling: Tiles, stripes: int) -> Tensor:
    sums = x.new_empty((stripes, x.shape[1]), dtype=torch.float32)
    column_sum_kernel[tiling.across, stripes](x, sums, *x.shape, **tiling.options)
    return sums


def finish_sum(partial_sums: Tensor) -> Tensor:
    """Add up the stripes' rows. They are few, so narrow tiles are what keeps the card busy."""
    share = ceil_div(partial_sums.shape[1], settings(partial_sums.device).programs)
    return _sum_stripes(partial_sums, tiles(partial_sums, min(max(power_of_two(share), 32), 1024)), 1)[0]


def column_sum(x: Tensor) -> Tensor:
    tiling = tiles(x, max_columns=128)
    return finish_sum(_sum_stripes(x, tiling, tiling.stripes))
