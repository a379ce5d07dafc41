"""Each op at the size that a step gives it: our kernels, the same in torch's own ops, and the least work it takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.bench.workload import Workload
from paribus.engine.model.head import MAX_LOGITS, VOCABULARY_ALIGNMENT
from paribus.kernels.backend import Backend, Mask, Norm, Tables
from paribus.kernels.dropout import Dropout, site_key
from paribus.kernels.samples import Inputs

Backward = Callable[[Tensor], object]


class Need(NamedTuple):
    bytes: int
    flops: int = 0  # of matrix products


@dataclass(frozen=True)
class Case:
    """Both sides take fresh copies of `inputs`, and must return the gradients of all of them, if the op has any."""

    name: str
    inputs: list[Tensor]
    ours: Callable[..., tuple[Tensor, Backward]]
    theirs: Callable[..., Tensor]
    needs: dict[str, Need]  # for `forward` and perhaps `backward`, or for `both` if our forward includes its backward


def _each_way(forward: Need, backward: Need) -> dict[str, Need]:
    return {"forward": forward, "backward": backward}


def _reduction(name: str, inputs: list[Tensor], ours: Callable[..., Tensor], theirs: Callable[..., Tensor]) -> Case:
    needs = {"forward": Need(sum(x.nbytes for x in inputs))}
    return Case(name, inputs, lambda *inputs: (ours(*inputs), lambda _: ()), theirs, needs)


class Cases:
    def __init__(self, workload: Workload, ops: Backend) -> None:
        settings, sequences = workload.settings, workload.micro_batch_size
        self.ops, self.shape, self.dtype = ops, workload.shape, workload.dtype
        self.make, self.length = Inputs(self.dtype, workload.device), settings.train.seq_len
        self.packing, self.tokens = self.make.packing([self.length] * sequences), sequences * self.length
        self.dropout = Dropout(settings.model.dropout, site_key(0))
        self.attention_dropout = Dropout(settings.model.attention_dropout, site_key(1))
        self.matrix = self.tokens * self.shape.hidden * self.dtype.itemsize  # bytes

    def __iter__(self) -> Iterator[Case]:
        yield from map(self.attention, Mask)
        yield from (self.linear(), self.bias_gelu(), self.residual_norm(), self.layer_norm(), self.embedding())
        yield from (self.cross_entropy(), self.bias_gradient(), self.gradient_norm())

    def attention(self, mask: Mask) -> Case:
        """SDPA has no reverse mask, so there it does the same work under the causal one."""
        ops, heads, hidden, dropout = self.ops, self.shape.heads, self.shape.hidden, self.attention_dropout

        def ours(qkv: Tensor) -> tuple[Tensor, Backward]:
            context, saved = ops.attention(qkv, heads, mask, self.packing, dropout)
            return context, lambda grad: ops.attention_backward(grad, saved)

        def theirs(qkv: Tensor) -> Tensor:
            q, k, v = (x.transpose(1, 2) for x in qkv.view(-1, self.length, 3, heads, hidden // heads).unbind(2))
            context = F.scaled_dot_product_attention(q, k, v, None, dropout.rate, is_causal=mask != Mask.BIDIRECTIONAL)
            return context.transpose(1, 2).reshape(-1, hidden)

        flops = self.tokens * self.length * hidden * (4 if mask == Mask.BIDIRECTIONAL else 2)
        needs = _each_way(Need(4 * self.matrix, flops), Need(8 * self.matrix, 2 * flops))
        return Case(f"attention, {mask.name.lower()}", [self._activation(3 * hidden)], ours, theirs, needs)

    def linear(self) -> Case:
        ops, hidden, wide = self.ops, self.shape.hidden, self.shape.intermediate

        def ours(x: Tensor, weight: Tensor) -> tuple[Tensor, Backward]:
            return ops.linear(x, weight), lambda g: (ops.linear_input_grad(g, weight), ops.linear_weight_grad(g, x))

        inputs = [self._activation(hidden), self.make.activation(wide, hidden)]
        size = sum(x.nbytes for x in inputs) + self.matrix * wide // hidden
        flops = 2 * self.tokens * hidden * wide
        return Case("linear", inputs, ours, F.linear, _each_way(Need(size, flops), Need(2 * size, 2 * flops)))

    def bias_gelu(self) -> Case:
        ops, wide = self.ops, self.shape.intermediate

        def ours(x: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
            return ops.bias_gelu(x, bias), lambda grad: (grad, ops.bias_gelu_backward(grad, x, bias))

        x = self._activation(wide)
        needs = _each_way(Need(2 * x.nbytes), Need(3 * x.nbytes))
        return Case("bias GELU", [x, self.make.parameter(wide)], ours, lambda x, b: F.gelu(x + b.to(x.dtype)), needs)

    def residual_norm(self) -> Case:
        ops, hidden = self.ops, self.shape.hidden

        def ours(x: Tensor, bias: Tensor, residual: Tensor, weight: Tensor, shift: Tensor) -> tuple[Tensor, Backward]:
            norm = Norm(weight, shift, self.shape.eps)
            out, saved = ops.residual_norm(x, bias, residual, norm, self.packing, self.dropout)
            return out, lambda grad: ops.residual_norm_backward(grad, saved)

        def theirs(x: Tensor, bias: Tensor, residual: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
            return self._norm(F.dropout(x + bias.to(x.dtype), self.dropout.rate) + residual, weight, shift)

        inputs = [self._activation(hidden), self.make.parameter(hidden), self._activation(hidden)]
        needs = _each_way(Need(3 * self.matrix), Need(4 * self.matrix))
        return Case("residual norm", [*inputs, *self.make.norm(hidden)[:2]], ours, theirs, needs)

    def layer_norm(self) -> Case:
        ops, hidden = self.ops, self.shape.hidden

        def ours(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
            out, saved = ops.layer_norm(x, Norm(weight, bias, self.shape.eps))
            return out, lambda grad: ops.layer_norm_backward(grad, saved)

        needs = _each_way(Need(2 * self.matrix), Need(3 * self.matrix))
        return Case("layer norm", [self._activation(hidden), *self.make.norm(hidden)[:2]], ours, self._norm, needs)

    def embedding(self) -> Case:
        ops, shape, make = self.ops, self.shape, self.make
        tokens, segments = make.ids(self.tokens, shape.vocabulary), make.ids(self.tokens, shape.segments)

        def ours(*inputs: Tensor) -> tuple[Tensor, Backward]:
            tables, norm = Tables(*inputs[:3]), Norm(inputs[3], inputs[4], shape.eps)
            out, saved = ops.embedding(tokens, segments, tables, norm, self.packing, self.dropout, self.dtype)

            def backward(grad: Tensor) -> object:
                word_grad = torch.zeros_like(tables.word)
                return word_grad, ops.embedding_backward(grad, saved, word_grad)

            return out, backward

        def theirs(*inputs: Tensor) -> Tensor:
            word, position, segment = map(F.embedding, (tokens, self.packing.positions, segments), inputs)
            return F.dropout(self._norm(word + position + segment, *inputs[3:]).to(self.dtype), self.dropout.rate)

        tables = [make.parameter(rows, shape.hidden) for rows in (shape.vocabulary, shape.positions, shape.segments)]
        rows = 4 * self.tokens * shape.hidden
        needs = _each_way(Need(rows + self.matrix), Need(2 * self.matrix + tables[0].nbytes))
        return Case("embedding", [*tables, *make.norm(shape.hidden)[:2]], ours, theirs, needs)

    def cross_entropy(self) -> Case:
        words = -(-self.shape.vocabulary // VOCABULARY_ALIGNMENT) * VOCABULARY_ALIGNMENT
        rows = min(self.tokens, max(MAX_LOGITS // words, 1))
        logits, targets = self.make.activation(rows, words), self.make.ids(rows, words)
        long_targets = targets.long()

        def ours(logits: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
            losses, bias_grad = self.ops.cross_entropy(logits, bias, targets, 1.0)
            return losses.sum(), lambda _: (logits, bias_grad)

        def theirs(logits: Tensor, bias: Tensor) -> Tensor:
            return F.cross_entropy(logits + bias.to(logits.dtype), long_targets, reduction="sum")

        needs = {"both": Need(2 * logits.nbytes)}
        return Case("cross-entropy", [logits, self.make.parameter(words)], ours, theirs, needs)

    def bias_gradient(self) -> Case:
        grad = self._activation(3 * self.shape.hidden)
        return _reduction("bias gradient", [grad], self.ops.linear_bias_grad, lambda grad: grad.sum(0))

    def gradient_norm(self) -> Case:
        """Of one block's matrices and the word table."""
        hidden, wide = self.shape.hidden, self.shape.intermediate
        grads = [self.make.parameter(rows, hidden) for rows in (3 * hidden, hidden, wide, wide, self.shape.vocabulary)]

        def theirs(*grads: Tensor) -> Tensor:
            return torch.stack(torch._foreach_norm(grads)).square().sum().sqrt()

        return _reduction("gradient norm", grads, lambda *grads: self.ops.gradient_norm(list(grads)), theirs)

    def _activation(self, width: int) -> Tensor:
        return self.make.activation(self.tokens, width)

    def _norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, weight.shape, weight.to(x.dtype), bias.to(x.dtype), self.shape.eps)
