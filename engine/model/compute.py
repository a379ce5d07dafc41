from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from paribus.engine.model.flat import Flat
from paribus.kernels.contract.backend import Backend


class Compute:
    """How one model runs: a backend, a dtype, and the buffers that its parameters lie in."""

    flat: Flat  # the model sets it, once it has all its parameters

    def __init__(self, ops: Backend, dtype: torch.dtype) -> None:
        self.ops = ops
        self.dtype = dtype

    def cast(self, parameter: Tensor, padded: bool = False) -> Tensor:
        return self.flat.view(self.flat.copies, parameter, padded)

    def grad_of(self, parameter: Tensor, padded: bool = False) -> Tensor:
        return self.flat.view(self.flat.grads, parameter, padded)


class Backward(NamedTuple):
    """Asks a model for the gradients of `scale` times its loss.

    The loss scale and each target's share belong in `scale`, because gradients are rounded to 16 bits on their way.
    """

    scale: Tensor  # an fp32 scalar
    adds: bool = False  # to those of an earlier micro-batch. Otherwise they replace them
    on_final: Callable[[int], None] = lambda end: None  # is told that the flat gradients up to `end` are finished
