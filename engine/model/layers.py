"""Holders of parameters. They have no `forward`: the fused ops read them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from paribus.engine.model.compute import Compute
from paribus.engine.model.flat import Absent
from paribus.engine.model.shape import Shape
from paribus.kernels.contract.backend import Norm


def parameter(*shape: int, exists: bool = True) -> nn.Parameter:
    """It has no memory yet. A model gives it a place in a flat buffer, and then loads its values."""
    return (nn.Parameter if exists else Absent)(torch.empty([]).expand(shape))


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, has_bias: bool) -> None:
        super().__init__()
        self.weight = parameter(outputs, inputs)
        self.bias = parameter(outputs, exists=has_bias)

    def read(self, compute: Compute) -> Affine:
        """The matrix in the compute dtype, and the fp32 bias for the fused op that follows the GEMM."""
        return Affine(compute.cast(self.weight), self.bias.detach())

    def read_for_gemm(self, compute: Compute) -> tuple[Tensor, Tensor | None]:
        """For a GEMM that adds the bias itself."""
        return compute.cast(self.weight), None if isinstance(self.bias, Absent) else compute.cast(self.bias)


class LayerNorm(nn.Module):
    def __init__(self, width: int, shape: Shape) -> None:
        super().__init__()
        self.weight = parameter(width)
        self.bias = parameter(width, exists=shape.bias)
        self.eps = shape.eps

    def read(self) -> Norm:
        return Norm(self.weight.detach(), self.bias.detach(), self.eps)
