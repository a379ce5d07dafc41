import torch
from torch import Tensor

from paribus.kernels.contract.backend import Packing, Sums
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.mask import Mask
from paribus.kernels.contract.saved import SavedAttention
from paribus.kernels.cpu.native import generator, run


def _arguments(saved: SavedAttention) -> tuple[object, ...]:
    qkv, context, log_sum, mask, packing, dropout = saved
    return (
        qkv,
        context,
        log_sum,
        packing.cu_seqlens,
        packing.keys,
        *mask.arguments(packing.cu_seqlens[1:]),
        generator(dropout),
    )


def attention(qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout) -> tuple[Tensor, SavedAttention]:
    context = qkv.new_empty((len(qkv), qkv.shape[1] // 3))
    saved = SavedAttention(qkv, context, qkv.new_empty((heads, len(qkv)), dtype=torch.float32), mask, packing, dropout)
    run("attention", *_arguments(saved))
    return context, saved


def attention_backward(grad: Tensor, saved: SavedAttention) -> tuple[Tensor, Sums]:
    qkv_grad = torch.empty_like(saved.qkv)
    sums = saved.log_sum.new_zeros((len(saved.packing.cu_seqlens) - 1, qkv_grad.shape[1]))
    run("attention_backward", *_arguments(saved), grad, qkv_grad, sums)
    return qkv_grad, Sums(sums)
