"""BERT's prediction head and its loss, on target rows only.

The logits are the largest tensor of a step, so they never exist whole. Each chunk of rows becomes its own gradient
and is multiplied out at once.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.layers import Affine, Dense, LayerNorm, parameter
from paribus.engine.model.shape import Shape
from paribus.kernels.contract.backend import Backend, Norm, Saved

MAX_LOGITS = 1 << 27  # elements in a chunk
_BLOCK = 2048  # of the vocabulary, in scoring. The logits of a batch of masked copies then stay in a CPU's cache


class HeadTargets(NamedTuple):
    ids: Tensor
    weights: Tensor | None = None  # as in a `Batch`
    peek: Callable[[Tensor], None] = lambda logits: None  # is shown each chunk, padded and without the bias


class HeadWeights(NamedTuple):
    transform: Affine
    norm: Norm
    decoder: Affine


class HeadActivations(NamedTuple):
    x: Tensor
    gelu: Saved
    norm: Saved


class HeadGrads(NamedTuple):
    transform: Tensor
    vectors: Tensor  # of the transform's bias and the norm
    decoder: Affine


def transform(x: Tensor, w: HeadWeights, ops: Backend) -> tuple[Tensor, HeadActivations]:
    activated, gelu = ops.bias_gelu(ops.linear(x, w.transform.weight), w.transform.bias)
    y, norm = ops.layer_norm(activated, w.norm)
    return y, HeadActivations(x, gelu, norm)


def transform_backward(
    grad: Tensor, w: HeadWeights, saved: HeadActivations, into: HeadGrads, adds: bool, ops: Backend
) -> Tensor:
    grad, norm_sums = ops.layer_norm_backward(grad, saved.norm)
    ops.add_sums([ops.bias_gelu_backward(grad, saved.gelu)[1], norm_sums], into.vectors)
    ops.linear_weight_grad(grad, saved.x, into.transform, adds)
    return ops.linear_input_grad(grad, w.transform.weight)


def decode(
    x: Tensor, targets: HeadTargets, decoder: Affine, scale: Tensor, into: Affine | None, ops: Backend
) -> tuple[Tensor, list[Tensor]]:
    """The sum of cross-entropies. If the decoder's gradients go `into` a place, also each chunk's gradient of `x`."""
    chunks = -(-len(x) // max(1, MAX_LOGITS // len(decoder.weight)))
    losses, x_grads = [], []
    weights = None if targets.weights is None else targets.weights.view(len(x), -1)
    scales = [scale] * chunks if weights is None else (scale * weights.sum(1)).tensor_split(chunks)
    for rows, ids, row_scale in zip(x.tensor_split(chunks), targets.ids.tensor_split(chunks), scales, strict=True):
        logits = ops.linear(rows, decoder.weight)
        targets.peek(logits)
        row_losses, bias_sums = ops.cross_entropy(logits, decoder.bias, ids, row_scale)
        losses.append(row_losses)
        if into:
            ops.add_sums([bias_sums], into.bias)
            ops.linear_weight_grad(logits, rows, into.weight, True)
            x_grads.append(ops.linear_input_grad(logits, decoder.weight))
        del logits
    return _joined(losses).sum() if weights is None else (_joined(losses)[:, None] * weights).sum(0), x_grads


def _joined(chunks: list[Tensor]) -> Tensor:
    return torch.cat(chunks) if chunks[1:] else chunks[0]


class Head(nn.Module):
    def __init__(self, shape: Shape, word: Tensor, compute: Compute) -> None:
        """It maps the states to the width of `word`, the embeddings that its decoder shares."""
        super().__init__()
        self.bias = parameter(shape.vocabulary)
        self.transform = Dense(shape.hidden, word.shape[1], shape.bias)
        self.norm = LayerNorm(word.shape[1], shape)
        self.compute = compute
        self._tied = [word]  # in a list, or it would count as a parameter of this module too

    @cached_property
    def weights(self) -> HeadWeights:
        decoder = Affine(self.compute.cast(self._tied[0], padded=True), self.bias.detach())
        return HeadWeights(self.transform.read(self.compute), self.norm.read(), decoder)

    @cached_property
    def grads(self) -> HeadGrads:
        grad_of, vectors = self.compute.grad_of, self.compute.flat.grads_between(self.transform.bias, self.norm.bias)
        decoder = Affine(grad_of(self._tied[0], padded=True), grad_of(self.bias, padded=True))
        return HeadGrads(grad_of(self.transform.weight), vectors, decoder)

    def loss(self, hidden: Tensor, targets: HeadTargets) -> Tensor:
        w, ops = self.weights, self.compute.ops
        x, _ = transform(hidden, w, ops)
        return decode(x, targets, w.decoder, w.decoder.bias.new_ones([]), None, ops)[0]

    def loss_and_grad(self, hidden: Tensor, targets: HeadTargets, how: Backward) -> tuple[Tensor, Tensor]:
        """The summed loss, and the gradient of `hidden`."""
        w, into, ops = self.weights, self.grads, self.compute.ops
        x, saved = transform(hidden, w, ops)
        loss, x_grads = decode(x, targets, w.decoder, how.scale, into.decoder, ops)
        return loss, transform_backward(_joined(x_grads), w, saved, into, how.adds, ops)

    def log_probabilities(self, hidden: Tensor, ids: Tensor) -> Tensor:
        """Of one token for each row, in a model that computes in fp32."""
        (weight, bias), ops = self.weights.decoder, self.compute.ops
        x, _ = transform(hidden, self.weights, ops)
        first, one, normalizers = torch.zeros_like(ids), bias.new_ones([]), []
        for block, block_bias in zip(weight.split(_BLOCK), bias.split(_BLOCK), strict=True):
            logits = ops.linear(x, block)
            # A logit plus its cross-entropy is the row's logsumexp, which that fused op finds faster than torch.
            anchor = logits[:, 0] + block_bias[0]
            normalizers.append(anchor + ops.cross_entropy(logits, block_bias, first, one)[0])
        return (x * weight[ids]).sum(1) + bias[ids] - torch.stack(normalizers).logsumexp(0)

    def logits(self, hidden: Tensor) -> Tensor:
        """fp32 `[tokens, vocabulary]`."""
        w, ops = self.weights, self.compute.ops
        logits = ops.linear(transform(hidden, w, ops)[0], w.decoder.weight)
        return logits[:, : len(self.bias)] + w.decoder.bias
