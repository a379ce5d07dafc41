import torch.nn.functional as F
from torch import Tensor

from paribus.kernels.backend import Sums
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape, widen


def _function(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return _function(widen(x), bias).to(x.dtype)


def bias_gelu_backward(grad: Tensor, x: Tensor, bias: Tensor) -> Sums:
    x_grad, bias_grad = Tape(_function, x, bias).grads(grad)
    grad.copy_(x_grad)
    return side_by_side(bias_grad)
