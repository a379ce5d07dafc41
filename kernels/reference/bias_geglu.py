import torch.nn.functional as F
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape


def _function(x: Tensor, bias: Tensor) -> Tensor:
    a, b = (x + bias).chunk(2, 1)
    return F.gelu(a) * b


def bias_geglu(x: Tensor, bias: Tensor) -> tuple[Tensor, Tape]:
    tape = Tape(_function, x, bias)
    return tape.output(x.dtype), tape


def bias_geglu_backward(grad: Tensor, saved: Tape) -> tuple[Tensor, Tensor, Sums]:
    x_grad, bias_grad = saved.grads(grad)
    return x_grad, saved.output(grad.dtype), side_by_side(bias_grad)
