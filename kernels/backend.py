"""The one interface that the reference, Triton and C++ backends implement.

Activations are contiguous `[tokens, width]` matrices in the compute dtype (fp32, fp16 or bf16), and so are the
matrices that multiply them. Biases, norms, embedding tables, statistics and all parameter gradients are fp32.
An op has at least one row, overwrites only what its docstring names, never waits for the device, and gives the same
bits each time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, cast

from torch import Tensor, dtype

from paribus.kernels.dropout import Dropout

Saved = Any
"""What an op keeps for its backward. Only the op that made it may look inside, and only once."""


class Mask(IntEnum):
    """The keys that a query sees within its own sequence."""

    BIDIRECTIONAL = 0
    CAUSAL = 1  # itself and earlier positions
    REVERSE = 2  # itself and later positions


@dataclass(frozen=True)
class Packing:
    """How the rows of a batch divide into sequences, none of them empty."""

    offsets: Tensor  # int32 [sequences + 1]
    positions: Tensor  # int32 [tokens]: each row's place in its sequence
    keys: Tensor  # int64 [tokens]: the key of each row's sequence, for dropout
    longest: int
    seed: int = 0  # one of the keys, on the host, for an attention that draws its dropout from torch's generator


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    eps: float


class Tables(NamedTuple):
    word: Tensor
    position: Tensor
    segment: Tensor


class NormGrads(NamedTuple):
    weight: Tensor
    bias: Tensor


class EmbeddingGrads(NamedTuple):
    position: Tensor
    segment: Tensor
    norm: NormGrads


class ResidualNormGrads(NamedTuple):
    x: Tensor
    bias: Tensor
    residual: Tensor
    norm: NormGrads


class Backend(Protocol):
    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """`x @ weight.T + bias`. This bias alone is in the compute dtype, as the libraries require."""

    def linear_input_grad(self, grad: Tensor, weight: Tensor, into: Tensor | None = None) -> Tensor:
        """`grad @ weight + into`. May overwrite `into`."""

    def linear_weight_grad(self, grad: Tensor, x: Tensor, into: Tensor | None = None) -> Tensor:
        """`grad.T @ x + into` in fp32. May overwrite `into`."""

    def linear_bias_grad(self, grad: Tensor) -> Tensor:
        """The sum of the rows, in fp32."""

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
        """`dropout(norm(word[tokens] + position[positions] + segment[segments]))`, for int32 ids."""

    def embedding_backward(self, grad: Tensor, saved: Saved, word_grad: Tensor) -> EmbeddingGrads:
        """Add the word table's gradient to `word_grad`, in place, and return the others."""

    def attention(
        self, qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout
    ) -> tuple[Tensor, Saved]:
        """`dropout(softmax(q @ k.T / sqrt(size))) @ v` for each sequence and head.

        A row of `qkv` is `[3, heads, size]`, and a row of the result is `[heads, size]`.
        """

    def attention_backward(self, grad: Tensor, saved: Saved) -> Tensor:
        """The gradient of `qkv`."""

    def bias_gelu(self, x: Tensor, bias: Tensor) -> Tensor:
        """`gelu(x + bias)`, with the erf form of GELU."""

    def bias_gelu_backward(self, grad: Tensor, x: Tensor, bias: Tensor) -> Tensor:
        """Turn `grad` into the gradient of `x`, in place; return the gradient of `bias`."""

    def residual_norm(
        self, x: Tensor, bias: Tensor, residual: Tensor, norm: Norm, packing: Packing, dropout: Dropout
    ) -> tuple[Tensor, Saved]:
        """`norm(dropout(x + bias) + residual)`. May overwrite and keep `x`."""

    def residual_norm_backward(self, grad: Tensor, saved: Saved) -> ResidualNormGrads:
        """The gradients of all inputs, each in its own memory."""

    def layer_norm(self, x: Tensor, norm: Norm) -> tuple[Tensor, Saved]:
        """`norm(x)`. May overwrite and keep `x`."""

    def layer_norm_backward(self, grad: Tensor, saved: Saved) -> tuple[Tensor, NormGrads]:
        """The gradients of `x` and of the norm."""

    def cross_entropy(self, logits: Tensor, bias: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """Return each row's fp32 loss under `softmax(logits + bias)`, and the gradient of `bias`.

        Turns `logits` into its own gradient, in place. Both gradients are those of `scale` times the summed loss, and
        `scale` is applied before rounding. Columns from `len(bias)` on are padding: they stay out of the softmax and
        get zeros. `targets` is int32.
        """

    def gradient_norm(self, grads: list[Tensor]) -> Tensor:
        """The Euclidean norm of all elements of fp32 tensors, as an fp32 scalar. Not finite if any element is not."""


class _Replaced:
    def __init__(self, ops: Backend, replacements: dict[str, Callable[..., Any]]) -> None:
        vars(self).update(replacements, _ops=ops)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ops, name)


def replace_ops(ops: Backend, **replacements: Callable[..., Any]) -> Backend:
    return cast(Backend, _Replaced(ops, replacements))
