"""Bias and GELU, in its erf form."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.contract.saved import SavedGelu
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import LOG2_E, load_vector, locate, tiles


@triton.jit
def normal(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The standard normal distribution function and density, by formula 26.2.17 of Abramowitz and Stegun.

    Its error, 7.5e-8, is that of rounding `1 + erf` to fp32. One exponential serves both results, where libdevice's
    `erf` and a second exponential would leave these kernels bound by arithmetic instead of memory.
    """
    density = 0.3989422804014327 * tl.exp2(x * x * (-0.5 * LOG2_E))
    denominator = 1.0 + 0.2316419 * tl.abs(x)
    t = tl.rsqrt(denominator * denominator)  # two instructions, where a division also guards its range
    tail = density * t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    return tl.where(x < 0, tail, 1.0 - tail), density


@Launcher
@triton.jit(do_not_specialize=["height"])
def bias_gelu_kernel(
    x: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes `out`."""
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    shift = load_vector(bias, columns, WIDTH)
    for first in range(tl.program_id(1) * ROWS, height, tl.num_programs(1) * ROWS):
        offsets, inside = locate(first + tl.arange(0, ROWS), columns, height, WIDTH)
        value = tl.load(x + offsets, inside, other=0.0).to(tl.float32) + shift
        below, _ = normal(value)
        tl.store(out + offsets, value * below, inside)


@Launcher
@triton.jit(do_not_specialize=["height"])
def bias_gelu_backward_kernel(
    grad: tl.tensor,
    x: tl.tensor,
    bias: tl.tensor,
    partial_sums: tl.tensor,
    height: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Overwrites `grad` with the gradient of `x`, and writes that gradient's sum over each stripe."""
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    stripe = tl.program_id(1)
    shift = load_vector(bias, columns, WIDTH)
    total = tl.full([COLUMNS], 0.0, tl.float32)
    for first in range(stripe * ROWS, height, tl.num_programs(1) * ROWS):
        offsets, inside = locate(first + tl.arange(0, ROWS), columns, height, WIDTH)
        value = tl.load(x + offsets, inside, other=0.0).to(tl.float32) + shift
        out_grad = tl.load(grad + offsets, inside, other=0.0).to(tl.float32)
        below, density = normal(value)
        x_grad = out_grad * (below + value * density)
        tl.store(grad + offsets, x_grad, inside)
        total += tl.sum(x_grad, 0)
    tl.store(partial_sums + stripe.to(tl.int64) * WIDTH + columns, total, columns < WIDTH)


def bias_gelu(x: Tensor, bias: Tensor) -> tuple[Tensor, SavedGelu]:
    tiling = tiles(x)
    out = torch.empty_like(x)
    bias_gelu_kernel[tiling.across, tiling.free_stripes](x, bias, out, x.shape[0], **tiling.options)
    return out, SavedGelu(x, bias, out)


def bias_gelu_backward(grad: Tensor, saved: SavedGelu) -> tuple[Tensor, Sums]:
    x, bias, out = saved
    (height, width), tiling = x.shape, tiles(x)
    partial_sums = bias.new_empty((tiling.stripes, width))
    bias_gelu_backward_kernel[tiling.across, tiling.stripes](grad, x, bias, partial_sums, height, **tiling.options)
    return out, Sums(partial_sums)
