"""The generator of `paribus.kernels.contract.dropout`. Torch lacks unsigned arithmetic, so int64 holds the bits."""

import torch
from torch import Tensor

from paribus.kernels.contract.backend import Packing
from paribus.kernels.contract.dropout import MAX_EXTENT, MIX64_1, MIX64_2, MIX_1, MIX_2, PATCH, STEP, WEYL, Dropout

_LOW = 0xFFFFFFFF


def _shift(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & ((1 << 64 - bits) - 1)


def _mix64(x: Tensor) -> Tensor:
    x = (x ^ _shift(x, 30)) * (MIX64_1 - 2**64)
    x = (x ^ _shift(x, 27)) * (MIX64_2 - 2**64)
    return x ^ _shift(x, 31)


def keep(dropout: Dropout, heads: Tensor, keys: Tensor, rows: Tensor, columns: Tensor, patch: int = 0) -> Tensor:
    """Which elements are kept. The four int64 tensors broadcast against each other. Attention has a `patch`."""
    stream = _mix64(_mix64(dropout.site + heads) ^ keys)
    x = (((rows & ~patch) * MAX_EXTENT + (columns & ~patch)) * WEYL + stream) & _LOW
    x = ((x ^ (x >> 16) ^ _shift(stream, 32)) * MIX_1) & _LOW
    x = ((x ^ (x >> 15)) * MIX_2) & _LOW
    if patch:
        x = (x * torch.where(rows & patch > 0, STEP**2 & _LOW, 1) * torch.where(columns & patch > 0, STEP, 1)) & _LOW
    return x >= dropout.threshold


def drop_features(x: Tensor, packing: Packing, dropout: Dropout) -> Tensor:
    """Dropout on `[tokens, width]`."""
    if not dropout.rate:
        return x
    columns = torch.arange(x.shape[1], device=x.device)
    kept = keep(dropout, columns.new_zeros(()), packing.keys[:, None], packing.positions[:, None].long(), columns)
    return x * kept * dropout.scale


def drop_probabilities(probabilities: Tensor, key: Tensor, dropout: Dropout) -> Tensor:
    """Dropout on one sequence's `[heads, queries, keys]`, in reading order."""
    if not dropout.rate:
        return probabilities
    heads, places = (torch.arange(size, device=key.device) for size in probabilities.shape[:2])
    return probabilities * keep(dropout, heads[:, None, None], key, places[:, None], places, PATCH) * dropout.scale
