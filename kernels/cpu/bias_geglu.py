import torch
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.cpu.native import run


def bias_geglu(x: Tensor, bias: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Its result is not kept, because backward has it again for one multiplication."""
    out = x.new_empty((len(x), x.shape[1] // 2))
    run("bias_geglu", x, bias, out)
    return out, (x, bias)


def bias_geglu_backward(grad: Tensor, saved: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor, Sums]:
    x, bias = saved
    bias_grad = torch.empty_like(bias)
    run("bias_geglu_backward", grad, x, bias, bias_grad)
    return x, grad, Sums(bias_grad[None])
