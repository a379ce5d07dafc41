from itertools import pairwise

import torch
from torch import Tensor

from paribus.kernels.contract.backend import Mask, Packing, Sums
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.reference.dropout import drop_probabilities
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape, widen


def _attend(qkv: Tensor, heads: int, mask: Mask, key: Tensor, dropout: Dropout) -> Tensor:
    length = len(qkv)
    q, k, v = qkv.view(length, 3, heads, -1).permute(1, 2, 0, 3)
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if mask != Mask.BIDIRECTIONAL:
        future = torch.ones(length, length, dtype=torch.bool, device=qkv.device).triu(1)
        scores = scores.masked_fill(future if mask == Mask.CAUSAL else future.T, -torch.inf)
    context: Tensor = drop_probabilities(scores.softmax(-1), key, dropout) @ v
    return context.transpose(0, 1).reshape(length, -1)


def attention(qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout) -> tuple[Tensor, Tape]:
    spans = [(start, end) for start, end in pairwise(packing.cu_seqlens.tolist()) if start < end]

    def function(qkv: Tensor, bias: Tensor) -> Tensor:
        sequences = (qkv + bias).split([end - start for start, end in spans])
        keys = [packing.keys[start] for start, _ in spans]
        return torch.cat([_attend(rows, heads, mask, key, dropout) for rows, key in zip(sequences, keys, strict=True)])

    tape = Tape(function, qkv, widen(qkv.new_zeros(qkv.shape[1])))
    return tape.output(qkv.dtype), tape


def attention_backward(grad: Tensor, saved: Tape) -> tuple[Tensor, Sums]:
    qkv, bias = saved.grads(grad)
    return qkv, side_by_side(bias)
