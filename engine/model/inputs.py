from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paribus.data.loader.batches import OPTIONAL, Batch
from paribus.kernels.contract.backend import NO_TARGET, Packing

_ALIGNMENT = 16  # bytes
_DTYPES = {np.dtype(np.int32): torch.int32, np.dtype(np.int64): torch.int64, np.dtype(np.float32): torch.float32}


@dataclass(frozen=True)
class Inputs:
    """A `Batch` on a device."""

    tokens: Tensor
    segments: Tensor
    packing: Packing
    target_rows: Tensor
    targets: Tensor
    weights: Tensor | None
    prefixes: Tensor | None
    draws: Tensor | None
    token_weights: Tensor | None
    last_rows: Tensor | None


class Rows:
    """Some rows of a batch, each at most once."""

    def __init__(self, indices: Tensor, packing: Packing) -> None:
        self.indices, self._tokens = indices.long(), len(packing.positions)
        # For ops that work row by row: a row keeps its key and its position, and so its dropout.
        self.packing = replace(packing, keys=self.take(packing.keys), positions=self.take(packing.positions))

    def take(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.indices)

    def spread(self, grad: Tensor) -> Tensor:
        """The backward of `take`."""
        return grad.new_zeros((self._tokens, grad.shape[1])).index_copy_(0, self.indices, grad)


def predicting_rows(inputs: Inputs) -> tuple[Rows, Tensor]:
    """With their targets. There is at least one, since an op needs a row."""
    indices, targets = inputs.target_rows, inputs.targets
    if not len(targets):
        indices, targets = indices.new_zeros(1), targets.new_full([1], NO_TARGET)
    return Rows(indices, inputs.packing), targets


def _arrays(batch: Batch) -> list[NDArray[Any]]:
    keys = np.repeat(batch.keys.view(np.int64), np.diff(batch.cu_seqlens))
    layout: list[NDArray[Any]] = [batch.tokens, batch.segments, batch.cu_seqlens, batch.positions, keys]
    optional = (getattr(batch, name) for name in OPTIONAL)
    return [*layout, batch.target_rows, batch.targets, *(x.reshape(-1) for x in optional if len(x))]


def staged(batch: Batch, device: torch.device) -> Tensor:
    """The batch's bytes on the host, each array aligned, ready for one copy to the device that does not wait."""
    parts = [part for x in _arrays(batch) for part in (x.view(np.uint8), np.zeros(-x.nbytes % _ALIGNMENT, np.uint8))]
    data = torch.from_numpy(np.concatenate(parts))
    return data.pin_memory() if device.type == "cuda" else data


def read_staged(data: Tensor, batch: Batch, max_seqlen: int) -> Inputs:
    """Views of `data`, which holds the bytes of this batch or of another of its sizes."""
    views, start = [], 0
    for array in _arrays(batch):
        views.append(data[start : start + array.nbytes].view(_DTYPES[array.dtype]))
        start += array.nbytes + -array.nbytes % _ALIGNMENT
    tokens, segments, cu_seqlens, positions, keys, target_rows, targets, *rest = views
    optional = [rest.pop(0).view(x.shape) if len(x := getattr(batch, name)) else None for name in OPTIONAL]
    packing = Packing(cu_seqlens, positions, keys, max_seqlen, int(batch.keys.view(np.int64)[0]))
    return Inputs(tokens, segments, packing, target_rows, targets, *optional)


def to_device(batch: Batch, device: torch.device, max_seqlen: int | None = None) -> Inputs:
    data = staged(batch, device).to(device, non_blocking=True)
    return read_staged(data, batch, max_seqlen or int(np.diff(batch.cu_seqlens).max()))
