from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import Inputs
from paribus.engine.model.layers import Dense, LayerNorm, parameter
from paribus.engine.model.shape import Shape
from paribus.kernels.contract.backend import Norm, Saved, Tables
from paribus.kernels.contract.dropout import Dropout


class Embedding(nn.Module):
    def __init__(self, shape: Shape, compute: Compute) -> None:
        super().__init__()
        self.word = parameter(shape.vocabulary, shape.hidden)
        self.position = parameter(shape.positions, shape.hidden) if shape.position == "learned" else None
        self.segment = parameter(shape.segments, shape.hidden) if shape.segments else None
        self.norm = LayerNorm(shape.hidden, shape)
        self.compute = compute

    @cached_property
    def weights(self) -> tuple[Tables, Norm]:
        return self._tables(Tensor.detach), self.norm.read()

    @cached_property
    def grads(self) -> tuple[Tables, Tensor]:
        return self._tables(self.compute.grad_of), self.compute.flat.grads_between(self.norm.weight, self.norm.bias)

    def _tables(self, read: Callable[[Tensor], Tensor]) -> Tables:
        return Tables(
            read(self.word), *(None if each is None else read(each) for each in (self.position, self.segment))
        )

    def forward(self, inputs: Inputs, dropout: Dropout) -> tuple[Tensor, Saved]:
        ops, dtype = self.compute.ops, self.compute.dtype
        return ops.embedding(inputs.tokens, inputs.segments, *self.weights, inputs.packing, dropout, dtype)

    def backward(self, grad: Tensor, saved: Saved, adds: bool) -> None:
        """The gradients of tables and vectors always add."""
        ops, (tables, vectors) = self.compute.ops, self.grads
        ops.add_sums([ops.embedding_backward(grad, saved, tables)], vectors)


class SharedEmbedding(nn.Module):
    """Another encoder's embedding, projected to this one's width if that differs."""

    def __init__(self, source: Embedding, shape: Shape) -> None:
        super().__init__()
        self._source, self.compute = [source], source.compute  # in a list, or its parameters would count twice
        width = source.word.shape[1]
        self.projection = Dense(width, shape.hidden, shape.bias) if width != shape.hidden else None

    def forward(self, inputs: Inputs, dropout: Dropout) -> tuple[Tensor, Saved]:
        x, saved = self._source[0].forward(inputs, dropout)
        if not (layer := self.projection):
            return x, (x, saved)
        return self.compute.ops.linear(x, *layer.read_for_gemm(self.compute)), (x, saved)

    def backward(self, grad: Tensor, saved: Saved, adds: bool) -> None:
        (x, saved), compute = saved, self.compute
        if layer := self.projection:
            compute.grad_of(layer.bias).add_(grad.sum(0, dtype=torch.float32))
            compute.ops.linear_weight_grad(grad, x, compute.grad_of(layer.weight), adds)
            grad = compute.ops.linear_input_grad(grad, compute.cast(layer.weight))
        self._source[0].backward(grad, saved, adds)
