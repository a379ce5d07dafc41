"""Holders of parameters. They have no `forward`: the fused ops read them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from paribus.engine.model.compute import Compute
from paribus.kernels.contract.backend import Norm


def parameter(*shape: int) -> nn.Parameter:
    """It has no memory yet. A model gives it a place in a flat buffer, and then loads its values."""
    return nn.Parameter(torch.empty([]).expand(shape))


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = parameter(outputs, inputs)
        self.bias = parameter(outputs)

    def read(self, compute: Compute) -> Affine:
        """The matrix in the compute dtype, and the fp32 bias for the fused op that follows the GEMM."""
        return Affine(compute.cast(self.weight), self.bias.detach())


class LayerNorm(nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = parameter(width)
        self.bias = parameter(width)
        self.eps = eps

    def read(self) -> Norm:
        return Norm(self.weight.detach(), self.bias.detach(), self.eps)
