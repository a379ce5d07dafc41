import torch
from torch import Tensor

from paribus.kernels.contract.backend import Packing, Sums
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.mask import Mask
from paribus.kernels.reference.dropout import drop_probabilities
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape, widen


def visible(length: int, prefix: Tensor, window: int) -> Tensor:
    """The rule of `Mask`, as `[queries, keys]` in reading order. `prefix` broadcasts against that."""
    key = torch.arange(length, device=prefix.device)
    query = key[:, None]
    return (key < torch.maximum(query + 1, prefix.abs())) & ((query - key).abs() <= window)


def prefixes(mask: Mask, cu_seqlens: Tensor) -> Tensor:
    return torch.full_like(cu_seqlens[1:], mask.prefix) if isinstance(mask.prefix, int) else mask.prefix


def _attend(qkv: Tensor, heads: int, prefix: Tensor, window: int, key: Tensor, dropout: Dropout) -> Tensor:
    length, backwards = len(qkv), [0] if prefix < 0 else []
    q, k, v = qkv.flip(backwards).view(length, 3, heads, -1).permute(1, 2, 0, 3)
    scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~visible(length, prefix, window), -torch.inf)
    context: Tensor = drop_probabilities(scores.softmax(-1), key, dropout) @ v
    return context.transpose(0, 1).reshape(length, -1).flip(backwards)


def attention(qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout) -> tuple[Tensor, Tape]:
    lengths = packing.cu_seqlens.diff().tolist()

    def function(qkv: Tensor, bias: Tensor) -> Tensor:
        sequences = (qkv + bias).split(lengths), prefixes(mask, packing.cu_seqlens), packing.keys.split(lengths)
        return torch.cat(
            [
                _attend(rows, heads, prefix, mask.window, keys[0], dropout)
                for rows, prefix, keys in zip(*sequences, strict=True)
                if len(rows)
            ]
        )

    tape = Tape(function, qkv, widen(qkv.new_zeros(qkv.shape[1])))
    return tape.output(qkv.dtype), tape


def attention_backward(grad: Tensor, saved: Tape) -> tuple[Tensor, Sums]:
    qkv, bias = saved.grads(grad)
    return qkv, side_by_side(bias)
