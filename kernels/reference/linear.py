from torch import Tensor

from paribus.kernels.reference.tape import widen


def _gemm(a: Tensor, b: Tensor, addend: Tensor | None) -> Tensor:
    product = widen(a) @ widen(b)
    return product if addend is None else product + addend


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    return _gemm(x, weight.T, bias).to(x.dtype)


def linear_input_grad(grad: Tensor, weight: Tensor, into: Tensor | None = None) -> Tensor:
    return _gemm(grad, weight, into).to(grad.dtype)


def linear_weight_grad(grad: Tensor, x: Tensor, into: Tensor, adds: bool) -> None:
    into.copy_(_gemm(grad.T, x, into if adds else None))
