from functools import cached_property

from torch import Tensor, nn

from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import Inputs
from paribus.engine.model.layers import LayerNorm, parameter
from paribus.engine.model.shape import Shape
from paribus.kernels.contract.backend import Norm, Saved, Tables
from paribus.kernels.contract.dropout import Dropout


class Embedding(nn.Module):
    def __init__(self, shape: Shape, compute: Compute) -> None:
        super().__init__()
        self.word = parameter(shape.vocabulary, shape.hidden)
        self.position = parameter(shape.positions, shape.hidden)
        self.segment = parameter(shape.segments, shape.hidden)
        self.norm = LayerNorm(shape.hidden, shape.eps)
        self.compute = compute

    @cached_property
    def weights(self) -> tuple[Tables, Norm]:
        return Tables(self.word.detach(), self.position.detach(), self.segment.detach()), self.norm.read()

    @cached_property
    def grads(self) -> tuple[Tables, Tensor]:
        tables = Tables(*map(self.compute.grad_of, (self.word, self.position, self.segment)))
        return tables, self.compute.flat.grads_between(self.norm.weight, self.norm.bias)

    def forward(self, inputs: Inputs, dropout: Dropout) -> tuple[Tensor, Saved]:
        ops, dtype = self.compute.ops, self.compute.dtype
        return ops.embedding(inputs.tokens, inputs.segments, *self.weights, inputs.packing, dropout, dtype)

    def backward(self, grad: Tensor, saved: Saved) -> None:
        ops, (tables, vectors) = self.compute.ops, self.grads
        ops.add_sums([ops.embedding_backward(grad, saved, tables)], vectors)
