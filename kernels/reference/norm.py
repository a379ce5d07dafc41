import torch.nn.functional as F
from torch import Tensor

from paribus.kernels.contract.backend import Norm, Packing, ResidualNormGrads, Sums
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.reference.dropout import drop_features
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape


def residual_norm(
    x: Tensor, bias: Tensor, residual: Tensor, norm: Norm, packing: Packing, dropout: Dropout
) -> tuple[Tensor, Tape]:
    def function(x: Tensor, bias: Tensor, residual: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
        return F.layer_norm(drop_features(x + bias, packing, dropout) + residual, weight.shape, weight, shift, norm.eps)

    tape = Tape(function, x, bias, residual, norm.weight, norm.bias)
    return tape.output(x.dtype), tape


def residual_norm_backward(grad: Tensor, saved: Tape) -> ResidualNormGrads:
    x, bias, residual, weight, shift = saved.grads(grad)
    return ResidualNormGrads(x, residual, side_by_side(bias, weight, shift))


def stream_norm(
    x: Tensor, bias: Tensor, stream: Tensor, norm: Norm, packing: Packing, dropout: Dropout
) -> tuple[Tensor, tuple[Tape, Tape, Tensor]]:
    branch = Tape(lambda x, bias: drop_features(x + bias, packing, dropout), x, bias)
    stream += branch.output(stream.dtype)
    out, saved = layer_norm(stream.clone(), norm)
    out = out.to(x.dtype)
    return out, (branch, saved, out)


def stream_norm_result(saved: tuple[Tape, Tape, Tensor]) -> Tensor:
    return saved[2]


def stream_norm_backward(grad: Tensor, stream_grad: Tensor, saved: tuple[Tape, Tape, Tensor]) -> tuple[Tensor, Sums]:
    share, weight, shift = saved[1].grads(grad)
    stream_grad += share
    x, bias = saved[0].grads(stream_grad)
    return x, side_by_side(bias, weight, shift)


def layer_norm(x: Tensor, norm: Norm) -> tuple[Tensor, Tape]:
    def function(x: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
        return F.layer_norm(x, weight.shape, weight, shift, norm.eps)

    tape = Tape(function, x, norm.weight, norm.bias)
    return tape.output(x.dtype), tape


def layer_norm_backward(grad: Tensor, saved: Tape) -> tuple[Tensor, Sums]:
    x, weight, shift = saved.grads(grad)
    return x, side_by_side(weight, shift)
