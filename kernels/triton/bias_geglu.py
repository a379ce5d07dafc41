"""Bias and gated GELU: `gelu(a) * b`. `WIDTH` is that of the result, and a row of `x` is `a` and then `b`."""

import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.triton.bias_gelu import normal
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import load_vector, locate, narrow_tiles


@Launcher
@triton.jit(do_not_specialize=["height"])
def bias_geglu_kernel(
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
    a_shift, b_shift = load_vector(bias, columns, WIDTH), load_vector(bias + WIDTH, columns, WIDTH)
    for first in range(tl.program_id(1) * ROWS, height, tl.num_programs(1) * ROWS):
        rows = first + tl.arange(0, ROWS)
        offsets, inside = locate(rows, columns, height, WIDTH)
        pairs = x + rows.to(tl.int64)[:, None] * (2 * WIDTH) + columns[None, :]
        a = tl.load(pairs, inside, other=0.0).to(tl.float32) + a_shift
        b = tl.load(pairs + WIDTH, inside, other=0.0).to(tl.float32) + b_shift
        below, _ = normal(a)
        tl.store(out + offsets, a * below * b, inside)


@Launcher
@triton.jit(do_not_specialize=["height"])
def bias_geglu_backward_kernel(
    grad: tl.tensor,
    x: tl.tensor,
    bias: tl.tensor,
    partial_sums: tl.tensor,
    height: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Overwrites `x` with its gradient and `grad` with forward's result, and writes each stripe's sum of the first."""
    columns, stripe = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.program_id(1)
    a_shift, b_shift = load_vector(bias, columns, WIDTH), load_vector(bias + WIDTH, columns, WIDTH)
    a_total = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    b_total = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    for first in range(stripe * ROWS, height, tl.num_programs(1) * ROWS):
        rows = first + tl.arange(0, ROWS)
        offsets, inside = locate(rows, columns, height, WIDTH)
        pairs = x + rows.to(tl.int64)[:, None] * (2 * WIDTH) + columns[None, :]
        a = tl.load(pairs, inside, other=0.0).to(tl.float32) + a_shift
        b = tl.load(pairs + WIDTH, inside, other=0.0).to(tl.float32) + b_shift
        out_grad = tl.load(grad + offsets, inside, other=0.0).to(tl.float32)
        below, density = normal(a)
        gate = a * below
        a_grad, b_grad = out_grad * b * (below + a * density), out_grad * gate
        tl.store(pairs, a_grad, inside)
        tl.store(pairs + WIDTH, b_grad, inside)
        tl.store(grad + offsets, gate * b, inside)
        a_total += a_grad
        b_total += b_grad

    shares = partial_sums + stripe.to(tl.int64) * (2 * WIDTH) + columns
    tl.store(shares, tl.sum(a_total, 0), columns < WIDTH)
    tl.store(shares + WIDTH, tl.sum(b_total, 0), columns < WIDTH)


def bias_geglu(x: Tensor, bias: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Its result is not kept, because backward has it again for one multiplication."""
    (height, width), tiling = x.shape, narrow_tiles(x, 2)
    out = x.new_empty((height, width // 2))
    bias_geglu_kernel[tiling.across, tiling.free_stripes](x, bias, out, height, **tiling.options)
    return out, (x, bias)


def bias_geglu_backward(grad: Tensor, saved: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor, Sums]:
    x, bias = saved
    (height, width), tiling = x.shape, narrow_tiles(x, 2)
    partial_sums = bias.new_empty((tiling.stripes, width))
    bias_geglu_backward_kernel[tiling.across, tiling.stripes](grad, x, bias, partial_sums, height, **tiling.options)
    return x, grad, Sums(partial_sums)
