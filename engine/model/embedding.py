from typing import Any

from torch import Tensor, nn
from torch.autograd import Function

from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import Inputs
from paribus.engine.model.layers import LayerNorm, parameter
from paribus.engine.model.shape import Shape
from paribus.kernels.backend import Tables
from paribus.kernels.dropout import Dropout


class Embedding(nn.Module):
    def __init__(self, shape: Shape, compute: Compute) -> None:
        super().__init__()
        self.word = parameter(shape.vocabulary, shape.hidden)
        self.position = parameter(shape.positions, shape.hidden)
        self.segment = parameter(shape.segments, shape.hidden)
        self.norm = LayerNorm(shape.hidden, shape.eps)
        self.compute = compute

    def forward(self, inputs: Inputs, dropout: Dropout) -> tuple[Tensor, Tensor]:
        """The embedded tokens, and an alias of the word table for the tied decoder.

        The decoder's gradient comes back through the alias, and the rows of this batch are added to it in place.
        That saves zeroing and adding a second matrix of the vocabulary's size.
        """
        hidden, tied = _Function.apply(self, inputs, dropout, *self.parameters())  # type: ignore[no-untyped-call]
        return hidden, tied


class _Function(Function):
    @staticmethod
    def forward(ctx: Any, module: Embedding, inputs: Inputs, dropout: Dropout, *_: Tensor) -> tuple[Tensor, Tensor]:
        ops, dtype = module.compute.ops, module.compute.dtype
        tables = Tables(module.word.detach(), module.position.detach(), module.segment.detach())
        norm = module.norm.read()
        hidden, saved = ops.embedding(inputs.tokens, inputs.segments, tables, norm, inputs.packing, dropout, dtype)
        ctx.state = ops, saved
        return hidden, module.word.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, word_grad: Tensor) -> tuple[Tensor | None, ...]:
        ops, saved = ctx.state
        del ctx.state
        grads = ops.embedding_backward(grad.contiguous(), saved, word_grad)
        return None, None, None, word_grad, grads.position, grads.segment, *grads.norm
