"""LayerNorm, alone or behind bias, dropout and a residual. A program holds whole rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.contract.backend import Norm, Packing, ResidualNormGrads, Sums
from paribus.kernels.contract.dropout import NO_DROPOUT, Dropout
from paribus.kernels.contract.saved import SavedNorm, SavedResidualNorm
from paribus.kernels.triton.dropout import VARYING, dropout_arguments, keep_features
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import load_vector, locate, row_to_a_warp, whole_rows


@triton.jit
def normalize(x: tl.tensor, inside: tl.tensor, eps: tl.tensor, WIDTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Rows of mean 0 and variance 1, and the factor that gave them that variance. `x` is 0 beyond `WIDTH`."""
    centered = tl.where(inside, x - tl.sum(x, 1)[:, None] * (1.0 / WIDTH), 0.0)
    inverse_std = tl.rsqrt(tl.sum(centered * centered, 1) * (1.0 / WIDTH) + eps)
    return centered * inverse_std[:, None], inverse_std


@Launcher
@triton.jit(do_not_specialize=["height", "positions", *VARYING])
def norm_kernel(
    x: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    norm_weight: tl.tensor,
    norm_bias: tl.tensor,
    eps: tl.tensor,
    out: tl.tensor,
    inverse_stds: tl.tensor,
    height: tl.tensor,
    positions: tl.tensor,
    keys: tl.tensor,
    site: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    DROPOUT: tl.constexpr,
    STREAM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes `out` and `inverse_stds`, and overwrites `x` with the normalized rows.

    `residual` may be None. If it is a `STREAM`, it is overwritten with the sum.
    """
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    offsets, inside = locate(rows, columns, height, WIDTH)
    value = tl.load(x + offsets, inside, other=0.0).to(tl.float32)
    if residual is not None:
        skip = tl.load(residual + offsets, inside, other=0.0).to(tl.float32)
        value += load_vector(bias, columns, WIDTH)
        if DROPOUT:
            kept = keep_features(rows, columns, height, positions, keys, site, threshold)
            value = tl.where(kept, value * keep_scale, 0.0)
        value += skip
        if STREAM:
            tl.store(residual + offsets, value, inside)
    normalized, inverse_std = normalize(value, inside, eps, WIDTH)
    result = normalized * load_vector(norm_weight, columns, WIDTH) + load_vector(norm_bias, columns, WIDTH)
    tl.store(out + offsets, result, inside)
    tl.store(x + offsets, normalized, inside)
    tl.store(inverse_stds + rows, inverse_std, rows < height)


@Launcher
@triton.jit(do_not_specialize=["height", "positions", *VARYING])
def norm_backward_kernel(
    grad: tl.tensor,
    normalized_rows: tl.tensor,
    inverse_stds: tl.tensor,
    norm_weight: tl.tensor,
    input_grad: tl.tensor,
    branch_grad: tl.tensor,
    partial_sums: tl.tensor,
    height: tl.tensor,
    positions: tl.tensor,
    keys: tl.tensor,
    site: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    DROPOUT: tl.constexpr,
    STREAM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes `input_grad`, and each stripe's share of the gradients of the norm's weight and bias.

    With a `branch_grad`, dropout came before the norm: also writes the gradient from before dropout there, and its sum
    as a share before those two. With None, dropout came after the norm. The `input_grad` of a `STREAM` accumulates.
    """
    stripe, columns = tl.program_id(0), tl.arange(0, COLUMNS)
    weight = load_vector(norm_weight, columns, WIDTH)
    weight_total = tl.full([COLUMNS], 0.0, tl.float32)
    bias_total = tl.full([COLUMNS], 0.0, tl.float32)
    branch_total = tl.full([COLUMNS], 0.0, tl.float32)
    for first in range(stripe * ROWS, height, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)
        offsets, inside = locate(rows, columns, height, WIDTH)
        out_grad = tl.load(grad + offsets, inside, other=0.0).to(tl.float32)
        normalized = tl.load(normalized_rows + offsets, inside, other=0.0).to(tl.float32)
        inverse_std = tl.load(inverse_stds + rows, rows < height, other=0.0)
        if DROPOUT:
            kept = keep_features(rows, columns, height, positions, keys, site, threshold)
            if branch_grad is None:
                out_grad = tl.where(kept, out_grad * keep_scale, 0.0)
        weight_total += tl.sum(out_grad * normalized, 0)
        # In a loop, Triton 3.1.0 scrambles the column sums of a tile that comes straight from a load, as this one does
        # in fp32. The addition stands between them, and cannot be folded because it changes -0.0.
        bias_total += tl.sum(out_grad + 0.0, 0)

        # Normalizing removes a row's mean and length, so the gradient loses its parts along 1 and along the row.
        weighted = out_grad * weight
        along_one = tl.sum(weighted, 1)[:, None] * (1.0 / WIDTH)
        along_row = tl.sum(weighted * normalized, 1)[:, None] * (1.0 / WIDTH)
        result = (weighted - along_one - normalized * along_row) * inverse_std[:, None]
        if STREAM:
            result += tl.load(input_grad + offsets, inside, other=0.0)
        tl.store(input_grad + offsets, result, inside)
        if branch_grad is not None:
            if DROPOUT:
                result = tl.where(kept, result * keep_scale, 0.0)
            tl.store(branch_grad + offsets, result, inside)
            branch_total += tl.sum(result, 0)

    shares = partial_sums + stripe.to(tl.int64) * (2 if branch_grad is None else 3) * WIDTH + columns
    if branch_grad is not None:
        tl.store(shares, branch_total, columns < WIDTH)
        shares += WIDTH
    tl.store(shares, weight_total, columns < WIDTH)
    tl.store(shares + WIDTH, bias_total, columns < WIDTH)


def _forward(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    norm: Norm,
    packing: Packing | None,
    dropout: Dropout,
    is_stream: bool = False,
) -> tuple[Tensor, SavedNorm]:
    height, tiling = x.shape[0], row_to_a_warp(x)
    out, inverse_std = torch.empty_like(x), norm.weight.new_empty(height)
    norm_kernel[tiling.down,](
        *(x, bias, residual, norm.weight, norm.bias, float(norm.eps), out, inverse_std, height),
        *(packing and packing.positions, *dropout_arguments(dropout, packing)),
        DROPOUT=dropout.rate > 0,
        STREAM=is_stream,
        **tiling.options,
    )
    return out, SavedNorm(x, inverse_std, norm)


def norm_backward(
    grad: Tensor,
    saved: SavedNorm,
    input_grad: Tensor,
    branch_grad: Tensor | None = None,
    packing: Packing | None = None,
    dropout: Dropout = NO_DROPOUT,
    is_stream: bool = False,
) -> Sums:
    """Fill `input_grad` and `branch_grad`. Return the gradients of the branch's bias and of the norm."""
    (height, width), tiling = grad.shape, whole_rows(grad)
    partial_sums = saved.inverse_std.new_empty((tiling.stripes, (2 if branch_grad is None else 3) * width))
    norm_backward_kernel[tiling.stripes,](
        *(grad, saved.normalized, saved.inverse_std, saved.norm.weight, input_grad, branch_grad, partial_sums, height),
        *(packing and packing.positions, *dropout_arguments(dropout, packing)),
        DROPOUT=dropout.rate > 0,
        STREAM=is_stream,
        **tiling.options,
    )
    return Sums(partial_sums)


def residual_norm(
    x: Tensor, bias: Tensor, residual: Tensor, norm: Norm, packing: Packing, dropout: Dropout
) -> tuple[Tensor, SavedResidualNorm]:
    out, saved = _forward(x, bias, residual, norm, packing, dropout)
    return out, SavedResidualNorm(saved, packing, dropout)


def residual_norm_backward(grad: Tensor, saved: SavedResidualNorm) -> ResidualNormGrads:
    residual_grad, x_grad = torch.empty_like(grad), torch.empty_like(grad)
    sums = norm_backward(grad, saved.norm, residual_grad, x_grad, saved.packing, saved.dropout)
    return ResidualNormGrads(x_grad, residual_grad, sums)


def stream_norm(
    x: Tensor, bias: Tensor, stream: Tensor, norm: Norm, packing: Packing, dropout: Dropout
) -> tuple[Tensor, tuple[SavedResidualNorm, Tensor]]:
    out, saved = _forward(x, bias, stream, norm, packing, dropout, is_stream=True)
    return out, (SavedResidualNorm(saved, packing, dropout), out)


def stream_norm_result(saved: tuple[SavedResidualNorm, Tensor]) -> Tensor:
    return saved[1]


def stream_norm_backward(
    grad: Tensor, stream_grad: Tensor, saved: tuple[SavedResidualNorm, Tensor]
) -> tuple[Tensor, Sums]:
    x_grad, (norm, packing, dropout) = torch.empty_like(grad), saved[0]
    return x_grad, norm_backward(grad, norm, stream_grad, x_grad, packing, dropout, is_stream=True)


def layer_norm(x: Tensor, norm: Norm) -> tuple[Tensor, SavedNorm]:
    return _forward(x, None, None, norm, None, NO_DROPOUT)


def layer_norm_backward(grad: Tensor, saved: SavedNorm) -> tuple[Tensor, Sums]:
    x_grad = torch.empty_like(grad)
    return x_grad, norm_backward(grad, saved, x_grad)
