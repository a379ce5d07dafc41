from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.kernels.contract.backend import Norm, Packing, Sums, Tables
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.reference.dropout import drop_features
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape


def embedding(
    tokens: Tensor, segments: Tensor, tables: Tables, norm: Norm, packing: Packing, dropout: Dropout, dtype: torch.dtype
) -> tuple[Tensor, Tape]:
    indices = tables.indices(tokens, packing.positions, segments)

    def function(weight: Tensor, bias: Tensor, *tables: Tensor) -> Tensor:
        x = reduce(torch.add, map(F.embedding, indices, tables))
        return drop_features(F.layer_norm(x, weight.shape, weight, bias, norm.eps), packing, dropout)

    tape = Tape(function, norm.weight, norm.bias, *tables.present())
    return tape.output(dtype), tape


def embedding_backward(grad: Tensor, saved: Tape, grads: Tables) -> Sums:
    weight, bias, *tables = saved.grads(grad)
    for total, table in zip(grads.present(), tables, strict=True):
        total += table
    return side_by_side(weight, bias)
