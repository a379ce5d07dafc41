"""Cross-entropy in two passes over the logits, for rows of any length.

The first goes along the rows and finds each softmax's statistics. The second goes down the columns, so that it can sum
the gradient of the bias from unrounded values while it overwrites the logits.
"""

import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import LOG2_E, load_vector, locate, tiles


@Launcher
@triton.jit(do_not_specialize=["targets", "height"])
def cross_entropy_loss_kernel(
    logits: tl.tensor,
    bias: tl.tensor,
    targets: tl.tensor,
    losses: tl.tensor,
    statistics: tl.tensor,
    height: tl.tensor,
    WIDTH: tl.constexpr,
    WORDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes `losses`, and for each row two `statistics`: its largest score and the reciprocal of its denominator."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    terms = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    for first in range(0, WORDS, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        offsets, inside = locate(rows, columns, height, WIDTH)
        scores = tl.load(logits + offsets, inside, other=0.0).to(tl.float32) + load_vector(bias, columns, WORDS)
        scores = tl.where(columns[None, :] < WORDS, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        terms = terms * tl.exp2((peak - new_peak) * LOG2_E)[:, None] + tl.exp2((scores - new_peak[:, None]) * LOG2_E)
        peak = new_peak
    denominator = tl.sum(terms, 1)

    exists = rows < height
    target = tl.load(targets + rows, exists, other=0)
    counts = exists & (target >= 0)
    score = tl.load(logits + rows.to(tl.int64) * WIDTH + target, counts).to(tl.float32) + tl.load(bias + target, counts)
    tl.store(losses + rows, tl.where(counts, (peak - score) + tl.log(denominator), 0.0), exists)
    tl.store(statistics + 2 * rows, peak, exists)
    tl.store(statistics + 2 * rows + 1, 1.0 / denominator, exists)


@Launcher
@triton.jit(do_not_specialize=["targets", "scale", "scale_stride", "height"])
def cross_entropy_grad_kernel(
    logits: tl.tensor,
    bias: tl.tensor,
    targets: tl.tensor,
    statistics: tl.tensor,
    partial_sums: tl.tensor,
    scale: tl.tensor,
    scale_stride: tl.tensor,
    height: tl.tensor,
    WIDTH: tl.constexpr,
    WORDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Overwrites `logits` with their gradient, and writes that gradient's sum over each stripe."""
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    stripe = tl.program_id(1)
    shift = load_vector(bias, columns, WORDS)
    total = tl.full([COLUMNS], 0.0, tl.float32)
    for first in range(stripe * ROWS, height, tl.num_programs(1) * ROWS):
        rows = first + tl.arange(0, ROWS)
        exists = rows < height
        offsets, inside = locate(rows, columns, height, WIDTH)
        scores = tl.load(logits + offsets, inside, other=0.0).to(tl.float32) + shift
        peak = tl.load(statistics + 2 * rows, exists, other=0.0)[:, None]
        reciprocal = tl.load(statistics + 2 * rows + 1, exists, other=0.0)[:, None]
        target = tl.load(targets + rows, exists, other=-1)[:, None]
        factor = tl.load(scale + rows * scale_stride, exists, other=0.0)[:, None]
        grad = tl.exp2((scores - peak) * LOG2_E) * reciprocal - (columns[None, :] == target).to(tl.float32)
        grad = tl.where((target >= 0) & (columns[None, :] < WORDS), grad * factor, 0.0)
        tl.store(logits + offsets, grad, inside)
        total += tl.sum(grad, 0)
    tl.store(partial_sums + stripe.to(tl.int64) * WIDTH + columns, total, columns < WIDTH)


def cross_entropy(logits: Tensor, bias: Tensor, targets: Tensor, scale: Tensor) -> tuple[Tensor, Sums]:
    (height, width), tiling = logits.shape, tiles(logits)
    losses, statistics = bias.new_empty(height), bias.new_empty((height, 2))
    partial_sums, options = bias.new_empty((tiling.stripes, width)), {"WORDS": bias.shape[0], **tiling.options}
    cross_entropy_loss_kernel[tiling.down,](logits, bias, targets, losses, statistics, height, **options)
    cross_entropy_grad_kernel[tiling.across, tiling.stripes](
        logits, bias, targets, statistics, partial_sums, scale, scale.stride(0) if scale.ndim else 0, height, **options
    )
    return losses, Sums(partial_sums)
