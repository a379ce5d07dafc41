"""The one interface that the reference, Triton and C++ backends implement.

Activations are contiguous `[tokens, width]` matrices in the compute dtype (fp32, fp16 or bf16), and so are the
matrices that multiply them. Biases, norms, embedding tables, statistics and all parameter gradients are fp32.
An op has at least one row, overwrites only what its docstring names, never waits for the device, and gives the same
bits each time. Whatever changes from step to step is a tensor or a shape, so that a CUDA graph can replay the ops.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, cast

from torch import Tensor, dtype

from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.mask import Mask

NO_TARGET = -1
CHUNK = 2048  # elements. In a flat buffer each matrix starts at a multiple of it, and the buffer ends at one.
ALIGNMENT = 64  # elements, and rows of a padded vocabulary: tensor cores and 128-bit loads need aligned rows of logits

Saved = Any
"""What an op keeps for its backward. Only the op that made it may look inside, and its backward only once."""


@dataclass(frozen=True)
class Packing:
    """How the rows of a batch divide into sequences. A sequence may be empty."""

    cu_seqlens: Tensor  # int32 [sequences + 1]
    positions: Tensor  # int32 [tokens]: each row's place in its sequence
    keys: Tensor  # int64 [tokens]: the key of each row's sequence, for dropout
    max_seqlen: int  # no sequence is longer
    seed: int = 0  # one of the keys, on the host, for an attention that draws its dropout from torch's generator


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    eps: float


class Tables(NamedTuple):
    word: Tensor
    position: Tensor | None
    segment: Tensor | None

    def present(self) -> list[Tensor]:
        return [table for table in self if table is not None]

    def indices(self, *for_each: Tensor) -> list[Tensor]:
        """Of tokens, positions and segments, those whose table is present."""
        return [ids for ids, table in zip(for_each, self, strict=True) if table is not None]


class Sums(NamedTuple):
    """The gradients of some vectors, side by side, and not yet finished: `add_sums` adds up the rows."""

    rows: Tensor  # fp32, as many as the op likes


class ResidualNormGrads(NamedTuple):
    x: Tensor
    residual: Tensor
    sums: Sums  # for the bias, the norm's weight and the norm's bias


class FlatState(NamedTuple):
    """Five buffers of one layout: the matrices, which decay, and after them the vectors, which do not."""

    masters: Tensor
    grads: Tensor
    means: Tensor  # Adam's two moments
    squares: Tensor
    copies: Tensor | None  # of the masters, in 16 bits
    bounds: Tensor  # int32 [matrices + 1]: the chunk at which each matrix starts, and that at which the vectors do
    decayed: int  # the last of those


class Rule(NamedTuple):
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    is_lamb: bool


class Controls(NamedTuple):
    """What the device has decided for one update."""

    lr: Tensor  # fp32
    factor: Tensor  # fp32: it unscales and clips the gradients
    corrections: Tensor  # fp32 [2]: 1 - betas ** updates
    skips: Tensor  # bool
    updates: Tensor  # int64: how many were made, this one included


class Backend(Protocol):
    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        """`x @ weight.T + bias`, perhaps in `out`. This bias alone is in the compute dtype, as libraries require."""

    def linear_input_grad(self, grad: Tensor, weight: Tensor, into: Tensor | None = None) -> Tensor:
        """`grad @ weight + into`. May overwrite `into`."""

    def linear_weight_grad(self, grad: Tensor, x: Tensor, into: Tensor, adds: bool) -> None:
        """Write `grad.T @ x` to the fp32 matrix `into`, or if it `adds`, add it."""

    def embedding(
        self,
        tokens: Tensor,
        segments: Tensor,
        tables: Tables,
        norm: Norm,
        packing: Packing,
        dropout: Dropout,
        dtype: dtype,
    ) -> tuple[Tensor, Saved]:
        """`dropout(norm(word[tokens] + position[positions] + segment[segments]))`, for int32 ids.

        A table that is None is left out, here and in `grads`.
        """

    def embedding_backward(self, grad: Tensor, saved: Saved, grads: Tables) -> Sums:
        """Add the tables' gradients to `grads`, in place; return those of the norm's weight and bias."""

    def attention(
        self, qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout
    ) -> tuple[Tensor, Saved]:
        """`dropout(softmax(q @ k.T / sqrt(size))) @ v` for each sequence and head.

        A row of `qkv` is `[3, heads, size]`, and a row of the result is `[heads, size]`.
        """

    def attention_backward(self, grad: Tensor, saved: Saved) -> tuple[Tensor, Sums]:
        """The gradients of `qkv` and of the bias that was added to it."""

    def rotary(self, qkv: Tensor, turns: Tensor, positions: Tensor) -> None:
        """Rotate each head's query and key, in place: feature i with feature i + size / 2, by its position's angle i.

        `turns` is fp32 `[positions, size]`: the cosines of a position's angles, and then their sines.
        """

    def rotary_backward(self, grad: Tensor, turns: Tensor, positions: Tensor) -> Sums:
        """Rotate the gradient of `qkv` back, in place; return that of the bias that was added before the rotation."""

    def bias_gelu(self, x: Tensor, bias: Tensor) -> tuple[Tensor, Saved]:
        """`gelu(x + bias)`, with the erf form of GELU. May keep `x`, and overwrite it in backward."""

    def bias_gelu_backward(self, grad: Tensor, saved: Saved) -> tuple[Tensor, Sums]:
        """Turn `grad` into the gradient of `x`, in place; return forward's result again, and the gradient of `bias`.

        A backend keeps that result or computes it again, whichever costs it less.
        """

    def bias_geglu(self, x: Tensor, bias: Tensor) -> tuple[Tensor, Saved]:
        """`gelu(a) * b`, for the left and right halves of `x + bias`. May keep `x`, and overwrite it in backward."""

    def bias_geglu_backward(self, grad: Tensor, saved: Saved) -> tuple[Tensor, Tensor, Sums]:
        """The gradient of `x`, forward's result again, and the gradient of `bias`. May overwrite `grad`."""

    def residual_norm(
        self, x: Tensor, bias: Tensor, residual: Tensor, norm: Norm, packing: Packing, dropout: Dropout
    ) -> tuple[Tensor, Saved]:
        """`norm(dropout(x + bias) + residual)`. May overwrite and keep `x`."""

    def residual_norm_backward(self, grad: Tensor, saved: Saved) -> ResidualNormGrads:
        """The gradients of all inputs, each in its own memory."""

    def stream_norm(
        self, x: Tensor, bias: Tensor, stream: Tensor, norm: Norm, packing: Packing, dropout: Dropout
    ) -> tuple[Tensor, Saved]:
        """Add `dropout(x + bias)` to the fp32 `stream`, in place, and return `norm(stream)`.

        May overwrite and keep `x`. Keeps nothing of `stream`.
        """

    def stream_norm_result(self, saved: Saved) -> Tensor:
        """Forward's result again, at any time before backward. A backend keeps it, or computes it again."""

    def stream_norm_backward(self, grad: Tensor, stream_grad: Tensor, saved: Saved) -> tuple[Tensor, Sums]:
        """Add the norm's share to the fp32 `stream_grad`, in place; return the gradients of `x` and of the vectors.

        The vectors are the bias, the norm's weight and the norm's bias.
        """

    def layer_norm(self, x: Tensor, norm: Norm) -> tuple[Tensor, Saved]:
        """`norm(x)`. May overwrite and keep `x`."""

    def layer_norm_backward(self, grad: Tensor, saved: Saved) -> tuple[Tensor, Sums]:
        """The gradients of `x`, and of the norm's weight and bias."""

    def cross_entropy(self, logits: Tensor, bias: Tensor, targets: Tensor, scale: Tensor) -> tuple[Tensor, Sums]:
        """Return each row's fp32 loss under `softmax(logits + bias)`, and the gradient of `bias`.

        Turns `logits` into its own gradient, in place. Both gradients are those of the sum of `scale` times the losses.
        `scale` is an fp32 scalar or has an element for each row, and is applied before rounding. Columns from
        `len(bias)` on are padding: they stay out of the softmax, and get zeros in both gradients. `targets` is int32.
        A row with `NO_TARGET` gets zeros throughout.
        """

    def add_sums(self, sums: Sequence[Sums], into: Tensor) -> None:
        """Finish up to four sums, and add them to the vector `into`, which is as long as they are side by side."""

    def gradient_norm(self, grads: Tensor) -> Tensor:
        """The Euclidean norm of an fp32 vector, as an fp32 scalar. Not finite if any element is not."""

    def update(self, state: FlatState, rule: Rule, controls: Controls) -> None:
        """One step of AdamW or LAMB, in place, on the moments, the masters and their copies; or none, if it `skips`.

            direction = (mean / correction1) / (sqrt(square / correction2) + eps) + weight_decay * master
            master -= lr * trust * direction

        `trust` is 1, except under LAMB (You et al., 2020) for a matrix that decays. There it is the matrix's norm over
        its direction's, if neither is 0, as apex has it.
        """


OP_NAMES = tuple(name for name in vars(Backend) if not name.startswith("_"))


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def replace_ops(ops: Backend, **replacements: Callable[..., Any]) -> Backend:
    return cast(Backend, SimpleNamespace(**{name: getattr(ops, name) for name in OP_NAMES} | replacements))
