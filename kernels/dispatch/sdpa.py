"""Attention on torch's `scaled_dot_product_attention`, for GPUs on which the fused kernel is slow or wrong.

Sequences are padded to the longest. The reverse mask is the causal one on sequences laid out backwards. Dropout comes
from torch's generator, so its masks differ from ours and depend on how a step is split into micro-batches.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from paribus.kernels.contract.backend import Backend, Mask, Packing, Sums, replace_ops
from paribus.kernels.contract.dropout import Dropout, mix64

# Not cuDNN's, which compiles again for each new shape, and nearly every batch has one.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class SavedGraph(NamedTuple):
    qkv: Tensor
    context: Tensor
    slots: Tensor


def attention(qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout) -> tuple[Tensor, SavedGraph]:
    lengths, max_seqlen = packing.cu_seqlens.diff(), packing.max_seqlen
    sequence = (packing.positions == 0).cumsum(0) - 1
    places = lengths[sequence] - 1 - packing.positions if mask == Mask.REVERSE else packing.positions
    slots, rows = sequence * max_seqlen + places, len(lengths) * max_seqlen
    # Under a causal mask no real token sees the padding after it.
    needs_mask = mask == Mask.BIDIRECTIONAL and rows > len(qkv)
    visible = torch.arange(max_seqlen, device=qkv.device) < lengths[:, None, None, None] if needs_mask else None

    padded = _pad(qkv, slots, rows).requires_grad_()
    with torch.enable_grad(), sdpa_kernel(_KERNELS), _seeded(qkv.device, mix64(dropout.site ^ packing.seed)):
        q, k, v = (x.transpose(1, 2) for x in padded.view(len(lengths), max_seqlen, 3, heads, -1).unbind(2))
        context = F.scaled_dot_product_attention(q, k, v, visible, dropout.rate, is_causal=mask != Mask.BIDIRECTIONAL)
        context = context.transpose(1, 2).reshape(rows, -1)
    return context.detach().index_select(0, slots), SavedGraph(padded, context, slots)


def attention_backward(grad: Tensor, saved: SavedGraph) -> tuple[Tensor, Sums]:
    (qkv_grad,) = torch.autograd.grad(saved.context, saved.qkv, _pad(grad, saved.slots, len(saved.qkv)))
    qkv_grad = qkv_grad.index_select(0, saved.slots)
    return qkv_grad, Sums(qkv_grad.sum(0, keepdim=True, dtype=torch.float32))


def with_sdpa(ops: Backend) -> Backend:
    return replace_ops(ops, attention=attention, attention_backward=attention_backward)


def _pad(x: Tensor, slots: Tensor, rows: int) -> Tensor:
    return x.new_zeros((rows, x.shape[1])).index_copy_(0, slots, x)


@contextmanager
def _seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Masks follow from the site and the batch, so a resumed run needs no generator state."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)
