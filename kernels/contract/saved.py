"""What the fused kernels keep between forward and backward."""

from typing import NamedTuple

from torch import Tensor

from paribus.kernels.contract.backend import Norm, Packing
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.mask import Mask


class SavedAttention(NamedTuple):
    qkv: Tensor
    context: Tensor
    log_sum: Tensor  # fp32 [heads, tokens]: log2 of each softmax's denominator
    mask: Mask
    packing: Packing
    dropout: Dropout


class SavedGelu(NamedTuple):
    x: Tensor
    bias: Tensor
    out: Tensor


class SavedNorm(NamedTuple):
    normalized: Tensor  # (x - mean) * inverse_std, in the compute dtype
    inverse_std: Tensor  # fp32 [tokens]
    norm: Norm


class SavedResidualNorm(NamedTuple):
    norm: SavedNorm
    packing: Packing
    dropout: Dropout


class SavedEmbedding(NamedTuple):
    norm: SavedNorm
    tokens: Tensor
    segments: Tensor
    packing: Packing
    dropout: Dropout
