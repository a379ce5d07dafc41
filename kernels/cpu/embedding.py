import torch
from torch import Tensor

from paribus.kernels.contract.backend import Norm, Packing, Sums, Tables
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.saved import SavedEmbedding, SavedNorm
from paribus.kernels.cpu.native import row_dropout, run
from paribus.kernels.cpu.norm import backward_arguments, empty_sums


def embedding(
    tokens: Tensor, segments: Tensor, tables: Tables, norm: Norm, packing: Packing, dropout: Dropout, dtype: torch.dtype
) -> tuple[Tensor, SavedEmbedding]:
    out = torch.empty((len(tokens), len(norm.weight)), dtype=dtype)
    normalized, inverse_std = torch.empty_like(out), norm.weight.new_empty(len(tokens))
    run("embedding", *tables, tokens, segments, *row_dropout(packing, dropout), *norm, normalized, inverse_std, out)
    return out, SavedEmbedding(SavedNorm(normalized, inverse_std, norm), tokens, segments, packing, dropout)


def embedding_backward(grad: Tensor, saved: SavedEmbedding, grads: Tables) -> Sums:
    norm, tokens, segments, packing, dropout = saved
    lookups, (sums, vectors) = (*grads, tokens, segments), empty_sums(norm, 2)
    run("embedding_backward", grad, *lookups, *row_dropout(packing, dropout), *backward_arguments(norm), *vectors)
    return sums
