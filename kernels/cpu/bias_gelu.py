import torch
from torch import Tensor

from paribus.kernels.backend import Sums
from paribus.kernels.cpu.native import run


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    out = torch.empty_like(x)
    run("bias_gelu", x, bias, out)
    return out


def bias_gelu_backward(grad: Tensor, x: Tensor, bias: Tensor) -> Sums:
    bias_grad = torch.empty_like(bias)
    run("bias_gelu_backward", grad, x, bias, bias_grad)
    return Sums(bias_grad[None])
