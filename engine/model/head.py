"""BERT's prediction head and its loss, on target rows only.

The logits are the largest tensor of a step, so they never exist whole. Each chunk of rows becomes its own gradient
and is multiplied out at once, which means that the decoder's backward runs inside the forward.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import Function

from paribus.engine.model.compute import Compute
from paribus.engine.model.layers import Affine, Dense, LayerNorm, parameter
from paribus.engine.model.shape import Shape
from paribus.kernels.backend import Backend, Norm, Saved

MAX_LOGITS = 1 << 27  # elements in a chunk
VOCABULARY_ALIGNMENT = 64  # tensor cores and 128-bit loads need aligned rows of logits


class Weights(NamedTuple):
    transform: Affine
    norm: Norm
    decoder: Affine


class Activations(NamedTuple):
    x: Tensor
    dense: Tensor
    norm: Saved


class DecoderGrads(NamedTuple):
    x: Tensor
    weight: Tensor
    bias: Tensor


def transform(x: Tensor, w: Weights, ops: Backend) -> tuple[Tensor, Activations]:
    dense = ops.linear(x, w.transform.weight)
    y, norm = ops.layer_norm(ops.bias_gelu(dense, w.transform.bias), w.norm)
    return y, Activations(x, dense, norm)


def transform_backward(grad: Tensor, w: Weights, saved: Activations, ops: Backend) -> tuple[Tensor, list[Tensor]]:
    grad, norm = ops.layer_norm_backward(grad, saved.norm)
    bias = ops.bias_gelu_backward(grad, saved.dense, w.transform.bias)
    return ops.linear_input_grad(grad, w.transform.weight), [ops.linear_weight_grad(grad, saved.x), bias, *norm]


def decode(
    x: Tensor, targets: Tensor, decoder: Affine, scale: float, ops: Backend, with_grads: bool
) -> tuple[Tensor, DecoderGrads | None]:
    """`scale` times the summed cross-entropy, and its gradients if asked for."""
    chunks = -(-len(x) // max(1, MAX_LOGITS // len(decoder.weight)))
    losses, x_grads, bias_grads, weight_grad = [], [], [], None
    for rows, row_targets in zip(x.tensor_split(chunks), targets.tensor_split(chunks), strict=True):
        logits = ops.linear(rows, decoder.weight)
        row_losses, bias_grad = ops.cross_entropy(logits, decoder.bias, row_targets, scale)
        losses.append(row_losses)
        if with_grads:
            x_grads.append(ops.linear_input_grad(logits, decoder.weight))
            weight_grad = ops.linear_weight_grad(logits, rows, into=weight_grad)
            bias_grads.append(bias_grad)
        del logits
    loss = torch.cat(losses).sum() * scale
    if weight_grad is None:
        return loss, None
    return loss, DecoderGrads(torch.cat(x_grads), weight_grad[: len(decoder.bias)], torch.stack(bias_grads).sum(0))


class Head(nn.Module):
    def __init__(self, shape: Shape, compute: Compute) -> None:
        super().__init__()
        self.bias = parameter(shape.vocabulary)
        self.transform = Dense(shape.hidden, shape.hidden)
        self.norm = LayerNorm(shape.hidden, shape.eps)
        self.compute = compute

    def read(self, word: nn.Parameter) -> Weights:
        decoder = Affine(self.compute.cast(word, VOCABULARY_ALIGNMENT), self.bias.detach())
        return Weights(self.transform.read(self.compute), self.norm.read(), decoder)

    def forward(self, hidden: Tensor, word: nn.Parameter, tied: Tensor, targets: Tensor, scale: float) -> Tensor:
        """`scale` times the loss summed over the rows. The gradient of `word` goes to its alias `tied`."""
        arguments = self.read(word), self.compute.ops, targets, scale
        loss: Tensor = _Function.apply(arguments, hidden, tied, *self.parameters())  # type: ignore[no-untyped-call]
        return loss

    def logits(self, hidden: Tensor, word: nn.Parameter) -> Tensor:
        """fp32 `[tokens, vocabulary]`, with no gradient."""
        w, ops = self.read(word), self.compute.ops
        logits = ops.linear(transform(hidden, w, ops)[0], w.decoder.weight)
        return logits[:, : len(self.bias)] + w.decoder.bias


class _Function(Function):
    @staticmethod
    def forward(ctx: Any, arguments: tuple[Weights, Backend, Tensor, float], hidden: Tensor, *_: Tensor) -> Tensor:
        w, ops, targets, scale = arguments
        x, saved = transform(hidden.detach(), w, ops)
        loss, grads = decode(x, targets, w.decoder, scale, ops, with_grads=hidden.requires_grad)
        ctx.state = w, ops, saved, grads
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        w, ops, saved, decoder = ctx.state
        del ctx.state
        for grad in decoder:
            grad.mul_(upstream)
        grad, parameter_grads = transform_backward(decoder.x, w, saved, ops)
        return None, grad, decoder.weight, decoder.bias, *parameter_grads
