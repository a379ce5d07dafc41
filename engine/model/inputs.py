from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paribus.data.batches import Batch
from paribus.kernels.backend import Packing


@dataclass(frozen=True)
class Inputs:
    """A `Batch` on a device."""

    tokens: Tensor
    segments: Tensor
    packing: Packing
    target_rows: Tensor
    targets: Tensor


class Rows:
    """Some rows of a batch, each at most once."""

    def __init__(self, indices: Tensor, packing: Packing) -> None:
        self._indices, self._tokens = indices.long(), len(packing.positions)
        # For ops that work row by row: a row keeps its key and its position, and so its dropout.
        self.packing = replace(packing, keys=self.take(packing.keys), positions=self.take(packing.positions))

    def take(self, x: Tensor) -> Tensor:
        return x.index_select(0, self._indices)

    def spread(self, grad: Tensor) -> Tensor:
        """The backward of `take`."""
        return grad.new_zeros((self._tokens, grad.shape[1])).index_copy_(0, self._indices, grad)


def to_device(batch: Batch, device: torch.device) -> Inputs:
    def send(array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        # A copy from pageable memory would wait for the work that is queued on the device.
        return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)

    lengths = np.diff(batch.offsets)
    keys = np.repeat(batch.keys.view(np.int64), lengths)
    packing = Packing(send(batch.offsets), send(batch.positions), send(keys), int(lengths.max()), int(keys[0]))
    return Inputs(send(batch.tokens), send(batch.segments), packing, send(batch.target_rows), send(batch.targets))
