import torch
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.cpu.native import run


def bias_gelu(x: Tensor, bias: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Its result is a quarter of a block's activations, and backward has it again for one multiplication."""
    out = torch.empty_like(x)
    run("bias_gelu", x, bias, out)
    return out, (x, bias)


def bias_gelu_backward(grad: Tensor, saved: tuple[Tensor, Tensor]) -> tuple[Tensor, Sums]:
    x, bias = saved
    bias_grad = torch.empty_like(bias)
    run("bias_gelu_backward", grad, x, bias, bias_grad)
    return x, Sums(bias_grad[None])
