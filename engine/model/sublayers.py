"""The parts of a block, each with its backward: attention, the MLP, and the norm that joins either to the residual.

A branch stops before the bias of its last GEMM, which `join` adds.

Pre-norm and post-norm have the same parts and weights, because the norm before a branch is the norm after the branch
before it. They differ in what the next branch is added to: the normalized sum, or the sum itself. That sum is the
`stream`, which is None under post-norm. It grows past fp16's range in trained models, so it and its gradient are fp32.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch import Tensor

from paribus.engine.model.inputs import Rows
from paribus.engine.model.layers import Affine
from paribus.kernels.contract.backend import Backend, Norm, Packing, Saved, Sums
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.mask import Mask


class Normed(NamedTuple):
    """A branch's input. Its backward asks for it `again`, so that a backend need not hold it until then."""

    value: Tensor
    again: Callable[[], Tensor]


def held(x: Tensor) -> Normed:
    return Normed(x, lambda: x)


class BranchGrads(NamedTuple):
    """Where the gradients of a branch's two matrices go."""

    first: Tensor
    last: Tensor


@dataclass(frozen=True)
class Attention:
    qkv: tuple[Tensor, Tensor | None]
    out: Tensor
    heads: int
    window: int
    turns: Tensor | None  # for rotary positions

    def forward(
        self, x: Normed, mask: Mask, packing: Packing, dropout: Dropout, only: Rows | None, ops: Backend
    ) -> tuple[Tensor, Saved]:
        qkv = ops.linear(x.value, *self.qkv)
        if self.turns is not None:
            ops.rotary(qkv, self.turns, packing.positions)
        context, attention = ops.attention(qkv, self.heads, Mask(mask.prefix, self.window), packing, dropout)
        context = only.take(context) if only else context
        return ops.linear(context, self.out), (x.again, attention, context, packing.positions, only)

    def backward(
        self, grad: Tensor, skip: Tensor | None, saved: Saved, into: BranchGrads, adds: bool, ops: Backend
    ) -> tuple[Tensor, Sums]:
        """The gradient of `x` plus `skip`, and that of the first bias."""
        x, attention, context, positions, only = saved
        ops.linear_weight_grad(grad, context, into.last, adds)
        grad = ops.linear_input_grad(grad, self.out)
        grad, sums = ops.attention_backward(only.spread(grad) if only else grad, attention)
        if self.turns is not None:
            sums = ops.rotary_backward(grad, self.turns, positions)
        ops.linear_weight_grad(grad, x(), into.first, adds)
        return ops.linear_input_grad(grad, self.qkv[0], into=skip), sums


@dataclass(frozen=True)
class Mlp:
    up: Affine
    down: Tensor
    is_gated: bool

    def forward(self, x: Normed, ops: Backend) -> tuple[Tensor, Saved]:
        activate = ops.bias_geglu if self.is_gated else ops.bias_gelu
        activated, saved = activate(ops.linear(x.value, self.up.weight), self.up.bias)
        return ops.linear(activated, self.down), (x.again, saved)

    def backward(
        self, grad: Tensor, skip: Tensor | None, saved: Saved, into: BranchGrads, adds: bool, ops: Backend
    ) -> tuple[Tensor, Sums]:
        """The gradient of `x` plus `skip`, and that of the first bias."""
        x, activation = saved
        inner = ops.linear_input_grad(grad, self.down)
        if self.is_gated:
            inner, activated, sums = ops.bias_geglu_backward(inner, activation)
        else:
            activated, sums = ops.bias_gelu_backward(inner, activation)
        ops.linear_weight_grad(grad, activated, into.last, adds)
        ops.linear_weight_grad(inner, x(), into.first, adds)
        return ops.linear_input_grad(inner, self.up.weight, into=skip), sums


@dataclass(frozen=True)
class Join:
    bias: Tensor
    norm: Norm

    def forward(
        self, branch: Tensor, x: Tensor, stream: Tensor | None, packing: Packing, dropout: Dropout, ops: Backend
    ) -> tuple[Normed, Saved]:
        """Add the branch to the `stream`, in place, or else to its own input `x`. Return the normalized sum."""
        if stream is None:
            x, saved = ops.residual_norm(branch, self.bias, x, self.norm, packing, dropout)
            return held(x), saved
        x, saved = ops.stream_norm(branch, self.bias, stream, self.norm, packing, dropout)
        return Normed(x, partial(ops.stream_norm_result, saved)), saved

    @staticmethod
    def backward(grad: Tensor, stream: Tensor | None, saved: Saved, ops: Backend) -> tuple[Tensor, Tensor | None, Sums]:
        """The gradients of the branch, of `x` if that was added, and of the vectors. The stream's accumulates."""
        if stream is None:
            return ops.residual_norm_backward(grad, saved)
        branch, sums = ops.stream_norm_backward(grad, stream, saved)
        return branch, None, sums
