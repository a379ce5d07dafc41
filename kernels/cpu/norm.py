import torch
from torch import Tensor

from paribus.kernels.backend import Norm, NormGrads, Packing, ResidualNormGrads
from paribus.kernels.cpu.native import row_dropout, run
from paribus.kernels.dropout import Dropout
from paribus.kernels.saved import SavedNorm, SavedResidualNorm


def empty_grads(norm: Norm) -> NormGrads:
    return NormGrads(torch.empty_like(norm.weight), torch.empty_like(norm.bias))


def backward_arguments(saved: SavedNorm) -> tuple[Tensor, Tensor, Tensor]:
    return saved.norm.weight, saved.normalized, saved.inverse_std


def layer_norm(x: Tensor, norm: Norm) -> tuple[Tensor, SavedNorm]:
    out, inverse_std = torch.empty_like(x), norm.weight.new_empty(len(x))
    run("layer_norm", x, *norm, inverse_std, out)
    return out, SavedNorm(x, inverse_std, norm)


def layer_norm_backward(grad: Tensor, saved: SavedNorm) -> tuple[Tensor, NormGrads]:
    x_grad, grads = torch.empty_like(grad), empty_grads(saved.norm)
    run("layer_norm_backward", grad, *backward_arguments(saved), x_grad, *grads)
    return x_grad, grads


def residual_norm(
    x: Tensor, bias: Tensor, residual: Tensor, norm: Norm, packing: Packing, dropout: Dropout
) -> tuple[Tensor, SavedResidualNorm]:
    out, inverse_std = torch.empty_like(x), bias.new_empty(len(x))
    run("residual_norm", x, bias, residual, *row_dropout(packing, dropout), *norm, inverse_std, out)
    return out, SavedResidualNorm(SavedNorm(x, inverse_std, norm), packing, dropout)


def residual_norm_backward(grad: Tensor, saved: SavedResidualNorm) -> ResidualNormGrads:
    norm = saved.norm.norm
    x, bias, residual = torch.empty_like(grad), torch.empty_like(norm.bias), torch.empty_like(grad)
    dropout, norm_grads = row_dropout(saved.packing, saved.dropout), empty_grads(norm)
    run("residual_norm_backward", grad, *dropout, *backward_arguments(saved.norm), x, bias, residual, *norm_grads)
    return ResidualNormGrads(x, bias, residual, norm_grads)
