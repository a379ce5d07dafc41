import torch
from torch import Tensor

from paribus.kernels.contract.backend import Norm, Packing, ResidualNormGrads, Sums
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.saved import SavedNorm, SavedResidualNorm
from paribus.kernels.cpu.native import row_dropout, run


def empty_sums(saved: SavedNorm, count: int) -> tuple[Sums, tuple[Tensor, ...]]:
    """One row for `count` vectors as long as the norm's, and each one's part of it."""
    vectors = saved.norm.weight.new_empty((count, len(saved.norm.weight)))
    return Sums(vectors.view(1, -1)), vectors.unbind()


def backward_arguments(saved: SavedNorm) -> tuple[Tensor, Tensor, Tensor]:
    return saved.norm.weight, saved.normalized, saved.inverse_std


def layer_norm(x: Tensor, norm: Norm) -> tuple[Tensor, SavedNorm]:
    out, inverse_std = torch.empty_like(x), norm.weight.new_empty(len(x))
    run("layer_norm", x, *norm, inverse_std, out)
    return out, SavedNorm(x, inverse_std, norm)


def layer_norm_backward(grad: Tensor, saved: SavedNorm) -> tuple[Tensor, Sums]:
    x_grad, (sums, vectors) = torch.empty_like(grad), empty_sums(saved, 2)
    run("layer_norm_backward", grad, *backward_arguments(saved), x_grad, *vectors)
    return x_grad, sums


def _join(
    kernel: str, x: Tensor, bias: Tensor, residual: Tensor, norm: Norm, packing: Packing, dropout: Dropout
) -> tuple[Tensor, SavedResidualNorm]:
    out, inverse_std = torch.empty_like(x), bias.new_empty(len(x))
    run(kernel, x, bias, residual, *row_dropout(packing, dropout), *norm, inverse_std, out)
    return out, SavedResidualNorm(SavedNorm(x, inverse_std, norm), packing, dropout)


def _join_backward(kernel: str, grad: Tensor, residual_grad: Tensor, saved: SavedResidualNorm) -> tuple[Tensor, Sums]:
    x_grad, (sums, vectors) = torch.empty_like(grad), empty_sums(saved.norm, 3)
    dropout = row_dropout(saved.packing, saved.dropout)
    run(kernel, grad, *dropout, *backward_arguments(saved.norm), x_grad, residual_grad, *vectors)
    return x_grad, sums


def residual_norm(
    x: Tensor, bias: Tensor, residual: Tensor, norm: Norm, packing: Packing, dropout: Dropout
) -> tuple[Tensor, SavedResidualNorm]:
    return _join("residual_norm", x, bias, residual, norm, packing, dropout)


def residual_norm_backward(grad: Tensor, saved: SavedResidualNorm) -> ResidualNormGrads:
    residual_grad = torch.empty_like(grad)
    x_grad, sums = _join_backward("residual_norm_backward", grad, residual_grad, saved)
    return ResidualNormGrads(x_grad, residual_grad, sums)


def stream_norm(
    x: Tensor, bias: Tensor, stream: Tensor, norm: Norm, packing: Packing, dropout: Dropout
) -> tuple[Tensor, SavedResidualNorm]:
    return _join("stream_norm", x, bias, stream, norm, packing, dropout)


def stream_norm_result(saved: SavedResidualNorm) -> Tensor:
    normalized, _, norm = saved.norm
    out = torch.empty_like(normalized)
    run("scale_and_shift", normalized, norm.weight, norm.bias, out)
    return out


def stream_norm_backward(grad: Tensor, stream_grad: Tensor, saved: SavedResidualNorm) -> tuple[Tensor, Sums]:
    return _join_backward("stream_norm_backward", grad, stream_grad, saved)
