"""Compare a backend's kernels, forward and backward, with the reference in fp64 on the same device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from paribus.kernels import reference
from paribus.kernels.backend import Backend, Mask, Tables
from paribus.kernels.dropout import Dropout, site_key
from paribus.kernels.errors import BackendUnavailable
from paribus.kernels.samples import Inputs

# The largest relative error allowed. Rounding stays under a quarter of it, and a misplaced tile or mask is off by the
# result's own size.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2**-7, torch.bfloat16: 2**-4}
LENGTHS = (1, 2, 63, 64, 65, 200)
ROWS = sum(LENGTHS)


@dataclass(frozen=True)
class Trial:
    device: torch.device
    dtype: torch.dtype
    hidden: int
    heads: int
    intermediate: int
    vocabulary: int
    mask: Mask
    dropout: float
    attention_dropout: float


def _linear(ops: Backend, trial: Trial, make: Inputs) -> Any:
    x, weight = make.activation(ROWS, trial.hidden), make.activation(3 * trial.hidden, trial.hidden)
    grad = make.activation(ROWS, 3 * trial.hidden)
    products = ops.linear(x, weight), ops.linear_input_grad(grad, weight), ops.linear_weight_grad(grad, x)
    return products, ops.linear_bias_grad(grad)


def _embedding(ops: Backend, trial: Trial, make: Inputs) -> Any:
    tables = Tables(*(make.parameter(rows, trial.hidden) for rows in (50, max(LENGTHS), 2)))
    ids, dropout = (make.ids(ROWS, 50), make.ids(ROWS, 2)), Dropout(trial.dropout, site_key(1))
    out, saved = ops.embedding(*ids, tables, make.norm(trial.hidden), make.packing(LENGTHS), dropout, make.dtype)
    word_grad = make.parameter(50, trial.hidden)
    return out, ops.embedding_backward(make.activation(ROWS, trial.hidden), saved, word_grad), word_grad


def _attention(ops: Backend, trial: Trial, make: Inputs) -> Any:
    qkv, dropout = make.activation(ROWS, 3 * trial.hidden), Dropout(trial.attention_dropout, site_key(2))
    context, saved = ops.attention(qkv, trial.heads, trial.mask, make.packing(LENGTHS), dropout)
    return context, ops.attention_backward(make.activation(ROWS, trial.hidden), saved).chunk(3, dim=1)


def _bias_gelu(ops: Backend, trial: Trial, make: Inputs) -> Any:
    results = []
    for width in (trial.intermediate, trial.hidden):
        x, grad, bias = make.activation(ROWS, width), make.activation(ROWS, width), make.parameter(width)
        results.append((ops.bias_gelu(x, bias), ops.bias_gelu_backward(grad, x, bias), grad))
    return results


def _norm(ops: Backend, trial: Trial, make: Inputs) -> Any:
    lengths = LENGTHS * (8 if trial.device.type == "cuda" else 1)  # enough for a card's backward to loop over rows
    x, residual, y, grad = (make.activation(sum(lengths), trial.hidden) for _ in range(4))
    bias, norm, dropout = make.parameter(trial.hidden), make.norm(trial.hidden), Dropout(trial.dropout, site_key(3))
    out, saved = ops.residual_norm(x, bias, residual, norm, make.packing(lengths), dropout)
    plain, plain_saved = ops.layer_norm(y, norm)
    return out, ops.residual_norm_backward(grad, saved), plain, ops.layer_norm_backward(grad, plain_saved)


def _cross_entropy(ops: Backend, trial: Trial, make: Inputs) -> Any:
    columns = trial.vocabulary if trial.dtype == torch.float32 else -(-trial.vocabulary // 64) * 64
    logits = make.activation(37, columns, std=4.0)
    return ops.cross_entropy(logits, make.parameter(trial.vocabulary), make.ids(37, trial.vocabulary), 0.5), logits


OPS: dict[str, Callable[[Backend, Trial, Inputs], Any]] = {
    "linear": _linear,
    "embedding": _embedding,
    "attention": _attention,
    "bias_gelu": _bias_gelu,
    "norm": _norm,
    "cross_entropy": _cross_entropy,
}


def tensors_in(results: Any) -> Iterator[Tensor]:
    if isinstance(results, Tensor):
        yield results
    else:
        for part in results:
            yield from tensors_in(part)


def check_op(op: str, ops: Backend, trial: Trial) -> str | None:
    """What is wrong with the op, as the end of a sentence about it; None if nothing is."""
    expected = tensors_in(OPS[op](reference, trial, Inputs(trial.dtype, trial.device, exact=True)))
    try:
        actual = tensors_in(OPS[op](ops, trial, Inputs(trial.dtype, trial.device)))
        worst = float(torch.stack([_error(got, wanted) for got, wanted in zip(actual, expected, strict=True)]).max())
    except Exception as error:  # compilers and drivers raise what they like
        if "CUDA error" in str(error):  # nothing more can run in this process, so there is no falling back
            fix = "train.attention=sdpa" if op == "attention" else "runtime.backend=reference"
            raise BackendUnavailable(f"the {op} kernel fails ({str(error).splitlines()[0]}). Set {fix}") from error
        lines = str(error).strip().splitlines() or [""]
        return f"cannot compile or run ({type(error).__name__}: {lines[-1][:200]})"
    return None if worst <= TOLERANCE[trial.dtype] else f"gives wrong numbers (relative error {worst:.2g})"


def _error(got: Tensor, wanted: Tensor) -> Tensor:
    """The worst element shows a stray write. The norm of each part shows a small fault where values are small."""
    difference, parts = got - wanted, 4 if wanted.ndim > 1 else 1
    pairs = zip(difference.chunk(parts), wanted.chunk(parts), strict=True)
    return torch.stack(
        [difference.abs().max() / wanted.abs().max(), *(2 * a.norm() / b.norm() for a, b in pairs)]
    ).max()
