import torch.nn.functional as F
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.contract.saved import SavedGelu
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape, widen


def _function(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def bias_gelu(x: Tensor, bias: Tensor) -> tuple[Tensor, SavedGelu]:
    out = _function(widen(x), bias).to(x.dtype)
    return out, SavedGelu(x, bias, out)


def bias_gelu_backward(grad: Tensor, saved: SavedGelu) -> tuple[Tensor, Sums]:
    x_grad, bias_grad = Tape(_function, saved.x, saved.bias).grads(grad)
    grad.copy_(x_grad)
    return saved.out, side_by_side(bias_grad)
