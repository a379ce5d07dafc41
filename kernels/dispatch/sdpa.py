"""Attention on torch's `scaled_dot_product_attention`, for GPUs on which the fused kernel is slow or wrong.

Sequences are laid out in reading order, and padded to the longest. A window or a prefix is spelled out as a mask, and
saves no work. Dropout comes from torch's generator, so it differs from ours and depends on how a step is split.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from paribus.kernels.contract.backend import Backend, Packing, Sums, replace_ops
from paribus.kernels.contract.dropout import Dropout, mix64
from paribus.kernels.contract.mask import BIDIRECTIONAL, NAMED_MASKS, Mask
from paribus.kernels.reference.attention import prefixes, visible

# Not cuDNN's, which compiles again for each new shape, and nearly every batch has one.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class SavedGraph(NamedTuple):
    qkv: Tensor
    context: Tensor
    slots: Tensor


def padded_attention(qkv: Tensor, heads: int, mask: Mask, cu_seqlens: Tensor, max_seqlen: int, rate: float) -> Tensor:
    """For autograd to differentiate."""
    slots = _slots(len(qkv), mask, cu_seqlens, max_seqlen)
    padded = _pad(qkv, slots, (len(cu_seqlens) - 1) * max_seqlen)
    return _attend(padded, len(qkv), heads, mask, cu_seqlens, rate).index_select(0, slots)


def attention(qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout) -> tuple[Tensor, SavedGraph]:
    slots = _slots(len(qkv), mask, packing.cu_seqlens, packing.max_seqlen)
    padded = _pad(qkv, slots, (len(packing.cu_seqlens) - 1) * packing.max_seqlen).requires_grad_()
    with torch.enable_grad(), _seeded(qkv.device, mix64(dropout.site ^ packing.seed)):
        context = _attend(padded, len(qkv), heads, mask, packing.cu_seqlens, dropout.rate)
    return context.detach().index_select(0, slots), SavedGraph(padded, context, slots)


def attention_backward(grad: Tensor, saved: SavedGraph) -> tuple[Tensor, Sums]:
    (qkv_grad,) = torch.autograd.grad(saved.context, saved.qkv, _pad(grad, saved.slots, len(saved.qkv)))
    qkv_grad = qkv_grad.index_select(0, saved.slots)
    return qkv_grad, Sums(qkv_grad.sum(0, keepdim=True, dtype=torch.float32))


def with_sdpa(ops: Backend) -> Backend:
    return replace_ops(ops, attention=attention, attention_backward=attention_backward)


def _slots(tokens: int, mask: Mask, cu_seqlens: Tensor, max_seqlen: int) -> Tensor:
    """Each token's row among the padded ones."""
    row = torch.arange(tokens, device=cu_seqlens.device)
    sequence = torch.searchsorted(cu_seqlens, row, right=True) - 1
    forwards, backwards = row - cu_seqlens[sequence], cu_seqlens[sequence + 1] - 1 - row
    return sequence * max_seqlen + torch.where(prefixes(mask, cu_seqlens)[sequence] < 0, backwards, forwards)


def _attend(padded: Tensor, tokens: int, heads: int, mask: Mask, cu_seqlens: Tensor, rate: float) -> Tensor:
    q, k, v = (
        x.transpose(1, 2) for x in padded.unflatten(0, (len(cu_seqlens) - 1, -1)).unflatten(2, (3, heads, -1)).unbind(2)
    )
    length, seen = q.shape[2], None
    is_named = isinstance(mask.prefix, int) and mask in NAMED_MASKS.values()
    is_causal = is_named and mask != BIDIRECTIONAL  # and then no real token sees the padding after it
    if not is_causal and (not is_named or len(padded) > tokens):
        seen = torch.arange(length, device=q.device) < cu_seqlens.diff()[:, None, None, None]
        if not is_named:  # padding sees padding, since a query that sees nothing gets NaN
            seen = (seen == seen.mT) & visible(length, prefixes(mask, cu_seqlens)[:, None, None, None], mask.window)
    with sdpa_kernel(_KERNELS):
        return F.scaled_dot_product_attention(q, k, v, seen, rate, is_causal).transpose(1, 2).reshape(len(padded), -1)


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
