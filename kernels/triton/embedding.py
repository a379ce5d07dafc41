"""Up to three gathers, LayerNorm and dropout."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.contract.backend import Norm, Packing, Sums, Tables
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.saved import SavedEmbedding, SavedNorm
from paribus.kernels.triton.dropout import VARYING, dropout_arguments, keep_features
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.norm import norm_backward, normalize
from paribus.kernels.triton.scatter import gather, scatter_add
from paribus.kernels.triton.tiles import load_vector, locate, row_to_a_warp


@Launcher
@triton.jit(do_not_specialize=["tokens", "segments", "height", "positions", *VARYING])
def embedding_kernel(
    tokens: tl.tensor,
    positions: tl.tensor,
    segments: tl.tensor,
    word_table: tl.tensor,
    position_table: tl.tensor,
    segment_table: tl.tensor,
    norm_weight: tl.tensor,
    norm_bias: tl.tensor,
    eps: tl.tensor,
    out: tl.tensor,
    normalized_rows: tl.tensor,
    inverse_stds: tl.tensor,
    height: tl.tensor,
    keys: tl.tensor,
    site: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    DROPOUT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes `out`, `normalized_rows` and `inverse_stds`. The last two tables may be None."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    offsets, inside = locate(rows, columns, height, WIDTH)
    value = gather(word_table, tokens, rows, columns, height, WIDTH)
    if position_table is not None:
        value += gather(position_table, positions, rows, columns, height, WIDTH)
    if segment_table is not None:
        value += gather(segment_table, segments, rows, columns, height, WIDTH)
    normalized, inverse_std = normalize(value, inside, eps, WIDTH)
    result = normalized * load_vector(norm_weight, columns, WIDTH) + load_vector(norm_bias, columns, WIDTH)
    if DROPOUT:
        kept = keep_features(rows, columns, height, positions, keys, site, threshold)
        result = tl.where(kept, result * keep_scale, 0.0)
    tl.store(out + offsets, result, inside)
    tl.store(normalized_rows + offsets, normalized, inside)
    tl.store(inverse_stds + rows, inverse_std, rows < height)


def embedding(
    tokens: Tensor, segments: Tensor, tables: Tables, norm: Norm, packing: Packing, dropout: Dropout, dtype: torch.dtype
) -> tuple[Tensor, SavedEmbedding]:
    height, width = tokens.shape[0], norm.weight.shape[0]
    out = norm.weight.new_empty((height, width), dtype=dtype)
    saved = SavedNorm(torch.empty_like(out), norm.weight.new_empty(height), norm)
    tiling = row_to_a_warp(out)
    embedding_kernel[tiling.down,](
        *(tokens, packing.positions, segments, *tables, norm.weight, norm.bias, float(norm.eps)),
        *(out, saved.normalized, saved.inverse_std, height, *dropout_arguments(dropout, packing)),
        DROPOUT=dropout.rate > 0,
        **tiling.options,
    )
    return out, SavedEmbedding(saved, tokens, segments, packing, dropout)


def embedding_backward(grad: Tensor, saved: SavedEmbedding, grads: Tables) -> Sums:
    # In fp32, because the norm divides by a small deviation here, and a scaled loss would overflow fp16.
    sum_grad = torch.empty_like(grad, dtype=torch.float32)
    sums = norm_backward(grad, saved.norm, sum_grad, None, saved.packing, saved.dropout)
    ids = grads.indices(saved.tokens, saved.packing.positions, saved.segments)
    scatter_add(grads.present(), torch.stack(ids), sum_grad)
    return sums
