"""What only the GPU can tell: the fastest of the tiles that `launch_table` has for attention, and the faster BLAS.

A choice of tiles is one name for each of the three kernels. Choices change results by rounding, so a run keeps its own.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from paribus.kernels.check.oracle import CheckCase
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.backend import Backend, replace_ops
from paribus.kernels.contract.dropout import Dropout, site_key
from paribus.kernels.contract.mask import BIDIRECTIONAL, CAUSAL
from paribus.kernels.triton.attention import attention, attention_backward, offered_tilings

Choice = tuple[str, ...]

MARGIN = 0.02  # a candidate must save this share of the time, so that noise seldom decides
_TOKENS = 1 << 14


def candidates(trial: CheckCase) -> list[list[str]]:
    """For each kernel, the names that it can take, its default first."""
    offered = offered_tilings(trial.device, trial.dtype, trial.hidden // trial.heads)
    return [list(dict.fromkeys(tiling.name for tiling in tilings)) for tilings in zip(*offered, strict=True)]


def with_tiles(ops: Backend, choice: Choice) -> Backend:
    """A kernel that is not offered its name on this GPU takes its default."""
    return replace_ops(
        ops, attention=partial(attention, tiles=choice), attention_backward=partial(attention_backward, tiles=choice)
    )


def sample_attention(trial: CheckCase, seq_len: int) -> Callable[[Backend], None]:
    """Forward and backward on partly filled sequences, with and without a mask, so that all objectives pick alike."""
    count = max(_TOKENS // seq_len, 1)
    lengths = [max(seq_len - seq_len * index // count, 1) for index in range(count)]
    make, dropout = Samples(trial.dtype, trial.device), Dropout(trial.attention_dropout, site_key(0))
    packing = make.packing(lengths)
    qkv, grad = make.activation(sum(lengths), 3 * trial.hidden), make.activation(sum(lengths), trial.hidden)

    def work(ops: Backend) -> None:
        for mask in (BIDIRECTIONAL, CAUSAL):
            ops.attention_backward(grad, ops.attention(qkv, trial.heads, mask, packing, dropout)[1])

    return work


def sample_gemms(trial: CheckCase, seq_len: int) -> Callable[[Backend], None]:
    """All twelve GEMMs of a block, on about as many tokens as 32 partly filled sequences have."""
    make, tokens = Samples(trial.dtype, trial.device), min(16 * seq_len, _TOKENS)
    narrow, wide = trial.hidden, trial.intermediate
    rows = {width: make.activation(tokens, width) for width in (narrow, 3 * narrow, wide)}
    shapes = [(3 * narrow, narrow), (narrow, narrow), (wide, narrow), (narrow, wide)]
    layers = [(rows[shape[0]], rows[shape[1]], make.activation(*shape), make.parameter(*shape)) for shape in shapes]

    def work(ops: Backend) -> None:
        for grad, x, weight, into in layers:
            ops.linear(x, weight)
            ops.linear_input_grad(grad, weight)
            ops.linear_weight_grad(grad, x, into, False)

    return work


def fastest(names: Sequence[Sequence[str]], seconds: Callable[[Choice], float], rounds: int = 5) -> Choice:
    """The kernels run one after another, so each is picked alone. Rivals take turns, as a GPU's clock drifts."""
    best = tuple(own[0] for own in names)
    for kernel, own in enumerate(names):
        times = dict.fromkeys(((*best[:kernel], name, *best[kernel + 1 :]) for name in own), math.inf)
        for _ in range(rounds):
            times = {choice: min(least, seconds(choice)) for choice, least in times.items()}
        times[best] *= 1 - MARGIN
        best = min(times, key=times.__getitem__)
    return best
