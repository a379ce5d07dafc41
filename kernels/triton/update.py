"""AdamW and LAMB on flat buffers, a chunk to a program.

AdamW is one pass, which moves 30 bytes a parameter. Under LAMB a first pass moves the moments and finds each chunk's
norms, a small kernel turns those into each matrix's trust ratio, and a second pass moves the weights.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.contract import backend
from paribus.kernels.contract.backend import Controls, FlatState, Rule
from paribus.kernels.triton.launch_table import settings
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import ceil_div, launch_options, locate


@Launcher
@triton.jit(do_not_specialize=["lr", "factor", "corrections", "skips", "chunks", "decayed"])
def update_kernel(
    norms: tl.tensor,
    trusts: tl.tensor,
    masters: tl.tensor,
    grads: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
    copies: tl.tensor,
    lr: tl.tensor,
    factor: tl.tensor,
    corrections: tl.tensor,
    skips: tl.tensor,
    chunks: tl.tensor,
    decayed: tl.tensor,
    rate1: tl.tensor,
    rate2: tl.tensor,
    eps: tl.tensor,
    weight_decay: tl.tensor,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """With `norms` it is LAMB's first pass, with `trusts` its second, and with neither AdamW."""
    if tl.load(skips) != 0:
        return
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    offsets, inside = locate(rows, tl.arange(0, CHUNK), chunks, CHUNK)
    master = tl.load(masters + offsets, inside, other=0.0)
    mean, square = tl.load(means + offsets, inside, other=0.0), tl.load(squares + offsets, inside, other=0.0)
    if trusts is None:
        grad = tl.load(grads + offsets, inside, other=0.0) * tl.load(factor)
        mean += (grad - mean) * rate1
        square += (grad * grad - square) * rate2
        tl.store(means + offsets, mean, inside)
        tl.store(squares + offsets, square, inside)
    direction = mean * (1.0 / tl.load(corrections)) / (tl.sqrt(square * (1.0 / tl.load(corrections + 1))) + eps)
    direction += tl.where(rows < decayed, weight_decay, 0.0)[:, None] * master
    if norms is None:
        if trusts is not None:
            direction *= tl.load(trusts + rows, rows < decayed, other=1.0)[:, None]
        master -= tl.load(lr) * direction
        tl.store(masters + offsets, master, inside)
        if copies is not None:
            tl.store(copies + offsets, master, inside)
    else:
        tl.store(norms + rows, tl.sum(master * master, 1), rows < decayed)
        tl.store(norms + decayed + rows, tl.sum(direction * direction, 1), rows < decayed)


@Launcher
@triton.jit(do_not_specialize=["decayed"])
def trust_kernel(
    norms: tl.tensor, trusts: tl.tensor, bounds: tl.tensor, decayed: tl.tensor, TILE: tl.constexpr
) -> None:
    """Writes one matrix's trust ratio to each of its chunks in `trusts`."""
    start, end = tl.load(bounds + tl.program_id(0)), tl.load(bounds + tl.program_id(0) + 1)
    of_masters, of_directions = tl.full([TILE], 0.0, tl.float32), tl.full([TILE], 0.0, tl.float32)
    for first in range(start, end, TILE):
        chunks = first + tl.arange(0, TILE)
        of_masters += tl.load(norms + chunks, chunks < end, other=0.0)
        of_directions += tl.load(norms + decayed + chunks, chunks < end, other=0.0)
    above, below = tl.sum(of_masters, 0), tl.sum(of_directions, 0)
    has_ratio = (above > 0) & (below > 0)
    trust = tl.sqrt(tl.where(has_ratio, above, 1.0) / tl.where(has_ratio, below, 1.0))
    for first in range(start, end, TILE):
        chunks = first + tl.arange(0, TILE)
        tl.store(trusts + chunks, trust, chunks < end)


def gradient_norm(grads: Tensor) -> Tensor:
    # A GPU sums as a tree. A CPU sums in long chains, which lose digits in fp32.
    norm: Tensor = torch.linalg.vector_norm(grads, dtype=torch.float64 if grads.is_cpu else None)
    return norm.float()


def update(state: FlatState, rule: Rule, controls: Controls) -> None:
    chunks, rows = state.masters.shape[0] // backend.CHUNK, settings(state.masters.device).tile // backend.CHUNK
    numbers = map(float, (1 - rule.betas[0], 1 - rule.betas[1], rule.eps, rule.weight_decay))
    arguments = *state[:5], *controls[:4], chunks, state.decayed, *numbers
    launch, options = (
        update_kernel[ceil_div(chunks, rows),],
        {"ROWS": rows, "CHUNK": backend.CHUNK, **launch_options(8)},
    )
    trusts = None
    if rule.is_lamb and rule.weight_decay:
        norms, trusts = state.masters.new_empty((2, state.decayed)), state.masters.new_empty(state.decayed)
        launch(norms, None, *arguments, **options)
        trust_kernel[len(state.bounds) - 1,](norms, trusts, state.bounds, state.decayed, TILE=512, **launch_options(4))
    launch(None, trusts, *arguments, **options)
