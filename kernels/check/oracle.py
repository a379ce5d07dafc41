"""Compare a backend's kernels, forward and backward, with the reference in fp64 on the CPU."""

import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from paribus.kernels import reference
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.backend import ALIGNMENT, NO_TARGET, Backend, Rule, Sums, Tables, round_up
from paribus.kernels.contract.dropout import NO_DROPOUT, Dropout, site_key
from paribus.kernels.contract.mask import Mask
from paribus.kernels.contract.unavailable import BackendUnavailable

# The largest relative error allowed. Rounding stays under a quarter of it, and a misplaced tile or mask is off by the
# result's own size.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2**-7, torch.bfloat16: 2**-4}
LENGTHS = (1, 2, 63, 64, 65, 200)
ROWS = sum(LENGTHS)
FURTHER_OPS = ("rotary", "bias_geglu", "stream_norm")  # checked only for a model that uses them
_WIDEST_WINDOW = 70  # a wider one runs the same code, and would hide little of these sequences

# These tell of the machine or the moment, and nothing of a kernel.
_NO_VERDICT = (OSError, ImportError, MemoryError, torch.OutOfMemoryError, subprocess.SubprocessError)
_SAYS_NO_VERDICT = "C compiler|out of memory|ALLOC_FAILED|No space left"
_WAYS_AROUND = {"attention": "train.attention=sdpa", "linear": "runtime.blas=torch", "apex": "runtime.optimizer=torch"}


@dataclass(frozen=True)
class CheckCase:
    device: torch.device
    dtype: torch.dtype
    hidden: int
    heads: int
    intermediate: int
    vocabulary: int
    mask: Mask
    dropout: float
    attention_dropout: float
    is_lamb: bool = False
    has_prefixes: bool = False  # one for each sequence, in place of `mask`
    window: int | None = None  # of local layers, which launch attention beside the global ones
    tables: tuple[bool, bool] = True, True  # whether the embedding has positions, and segments
    further_ops: tuple[str, ...] = ()  # which of `FURTHER_OPS` the model uses

    @property
    def is_gated(self) -> bool:
        return "bias_geglu" in self.further_ops


def _looping(trial: CheckCase) -> tuple[int, ...]:
    """Lengths with enough rows for a GPU's backward to loop over them."""
    return LENGTHS * (8 if trial.device.type == "cuda" else 1)


def _linear(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    x, weight = make.activation(ROWS, trial.hidden), make.activation(3 * trial.hidden, trial.hidden)
    grad, written, added = (
        make.activation(ROWS, 3 * trial.hidden),
        *(make.parameter(*weight.shape, std=20) for _ in "ab"),
    )
    ops.linear_weight_grad(grad, x, written, False)
    ops.linear_weight_grad(grad, x, added, True)
    return ops.linear(x, weight), ops.linear_input_grad(grad, weight), written, added


def _embedding(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    def new_tables() -> Tables:
        word, position, segment = (make.parameter(rows, trial.hidden) for rows in (50, max(LENGTHS), 2))
        return Tables(word, position if trial.tables[0] else None, segment if trial.tables[1] else None)

    tables, grads = new_tables(), new_tables()
    arguments = make.ids(ROWS, 50), make.ids(ROWS, 2), tables, make.norm(trial.hidden), make.packing(LENGTHS)
    out, saved = ops.embedding(*arguments, Dropout(trial.dropout, site_key(1)), make.dtype)
    sums = ops.embedding_backward(make.activation(ROWS, trial.hidden), saved, grads)
    return out, sums, grads.present(), ops.embedding(*arguments, NO_DROPOUT, make.dtype)[0]


def _attention(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    qkv, packing = make.activation(ROWS, 3 * trial.hidden), make.packing(LENGTHS)
    prefixes = packing.cu_seqlens.diff() // 2 + 1
    prefixes[1::2] *= -1
    mask = Mask(prefixes) if trial.has_prefixes else trial.mask
    results = []
    for each in [mask, Mask(mask.prefix, min(trial.window, _WIDEST_WINDOW))] if trial.window else [mask]:
        arguments = qkv, trial.heads, each, packing
        context, saved = ops.attention(*arguments, Dropout(trial.attention_dropout, site_key(2)))
        grad, sums = ops.attention_backward(make.activation(ROWS, trial.hidden), saved)
        results.append((context, grad.chunk(3, dim=1), sums, ops.attention(*arguments, NO_DROPOUT)[0]))
    return results


def _rotary(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    lengths = _looping(trial)
    qkv, grad = (make.activation(sum(lengths), 3 * trial.hidden) for _ in "ab")
    arguments = make.turns(max(lengths), trial.hidden // trial.heads), make.packing(lengths).positions
    ops.rotary(qkv, *arguments)
    return qkv, ops.rotary_backward(grad, *arguments), grad


def _bias_gelu(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    """As a block that is not gated calls it, and the head."""
    results = []
    for width in [trial.hidden] if trial.is_gated else [trial.intermediate, trial.hidden]:
        x, grad, bias = make.activation(ROWS, width), make.activation(ROWS, width), make.parameter(width)
        out, saved = ops.bias_gelu(x, bias)
        results.append((out.clone(), ops.bias_gelu_backward(grad, saved), grad))
    return results


def _bias_geglu(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    rows, width = sum(_looping(trial)), trial.intermediate
    out, saved = ops.bias_geglu(make.activation(rows, 2 * width), make.parameter(2 * width))
    return out.clone(), ops.bias_geglu_backward(make.activation(rows, width), saved)


def _norm(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    """The head's, and that of a block without a stream."""
    lengths = _looping(trial)
    x, y, z, residual, grad = (make.activation(sum(lengths), trial.hidden) for _ in range(5))
    norm = make.norm(trial.hidden)
    arguments = make.parameter(trial.hidden), residual, norm, make.packing(lengths)
    out, saved = ops.layer_norm(y, norm)
    plain = out, ops.layer_norm_backward(grad, saved)
    if "stream_norm" in trial.further_ops:
        return plain
    out, saved = ops.residual_norm(x, *arguments, Dropout(trial.dropout, site_key(3)))
    return plain, out, ops.residual_norm_backward(grad, saved), ops.residual_norm(z, *arguments, NO_DROPOUT)[0]


def _stream_norm(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    lengths = _looping(trial)
    x, y, grad = (make.activation(sum(lengths), trial.hidden) for _ in range(3))
    stream, stream_grad = (make.parameter(sum(lengths), trial.hidden) for _ in "ab")
    arguments = make.parameter(trial.hidden), stream, make.norm(trial.hidden), make.packing(lengths)
    out, saved = ops.stream_norm(x, *arguments, Dropout(trial.dropout, site_key(4)))
    second, _ = ops.stream_norm(y, *arguments, NO_DROPOUT)
    return (
        out,
        second,
        stream,
        ops.stream_norm_result(saved),
        ops.stream_norm_backward(grad, stream_grad, saved),
        stream_grad,
    )


def _cross_entropy(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    logits, targets = (
        make.activation(37, round_up(trial.vocabulary, ALIGNMENT), std=4.0),
        make.ids(37, trial.vocabulary),
    )
    targets[5] = NO_TARGET
    bias, weighted = make.parameter(trial.vocabulary), logits.clone()
    plain = ops.cross_entropy(logits, bias, targets, make.scalar(0.5))
    return plain, logits, ops.cross_entropy(weighted, bias, targets, make.parameter(len(targets))), weighted


def _sums(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    """As a block, the head, the embedding and the decoder make them."""
    one, results = trial.hidden, []
    block = [3 * one, 3 * one, trial.intermediate * (2 if trial.is_gated else 1), 3 * one]
    for widths in (block, [one, 2 * one], [2 * one], [round_up(trial.vocabulary, ALIGNMENT)]):
        results.append(make.parameter(sum(widths)))
        ops.add_sums([Sums(make.parameter(1 + 45 * place, width)) for place, width in enumerate(widths)], results[-1])
    return results


def _update(ops: Backend, trial: CheckCase, make: Samples) -> Any:
    state, rule = make.flat_state([3, 1, 5]), Rule((0.8, 0.95), 1e-6, 0.3, trial.is_lamb)
    norm = ops.gradient_norm(state.grads).view(1)
    for skips in (False, True):
        ops.update(state, rule, make.controls(rule, skips=skips))
    return norm, state.masters, state.means, state.squares, [] if state.copies is None else state.copies


# Each also makes the launches of validation, so that no kernel is first compiled in the middle of a run.
OPS: dict[str, Callable[[Backend, CheckCase, Samples], Any]] = {
    "linear": _linear,
    "embedding": _embedding,
    "attention": _attention,
    "bias_gelu": _bias_gelu,
    "norm": _norm,
    "cross_entropy": _cross_entropy,
    "sums": _sums,
    "update": _update,
    "rotary": _rotary,
    "bias_geglu": _bias_geglu,
    "stream_norm": _stream_norm,
}


def ops_of(trial: CheckCase) -> list[str]:
    """Those of `OPS` that the model launches."""
    return [op for op in OPS if op not in FURTHER_OPS or op in trial.further_ops]


def tensors_in(results: Any) -> Iterator[Tensor]:
    if isinstance(results, Sums):
        yield results.rows.sum(0)
    elif isinstance(results, Tensor):
        yield results
    else:
        for part in results:
            yield from tensors_in(part)


def check_op(op: str, ops: Backend, trial: CheckCase, name: str = "") -> str | None:
    """What is wrong with the op, as the end of a sentence about it; None if nothing is."""
    errors: list[Tensor] = []

    def compare() -> None:
        actual = [x.cpu() for x in tensors_in(OPS[op](ops, trial, Samples(trial.dtype, trial.device)))]
        expected = tensors_in(OPS[op](reference, trial, Samples(trial.dtype, "cpu", exact=True)))
        errors[:] = [_error(got, wanted) for got, wanted in zip(actual, expected, strict=True)]

    if fault := failure_of(name or op, compare):
        return fault
    worst = float(torch.stack(errors).max())
    return None if worst <= TOLERANCE[trial.dtype] else f"gives wrong numbers (relative error {worst:.2g})"


def failure_of(op: str, work: Callable[[], object], attempts: int = 2) -> str | None:
    """Why work with the op raises every time, or None if it runs. Raises if the fault may not be the op's."""
    try:
        work()
    except Exception as error:  # compilers and drivers raise what they like
        lines = str(error).strip().splitlines() or [""]
        cause = f"{type(error).__name__}: {lines[-1][:200]}"
        if re.search(r"CUDA error|Triton Error \[CUDA\]", str(error)) and not _gpu_answers():
            fix = _WAYS_AROUND.get(op, "runtime.backend=reference")  # nothing more can run in this process
            raise BackendUnavailable(f"the {op} kernel fails ({lines[0]}). Set {fix}") from error
        if attempts > 1:
            return failure_of(op, work, attempts - 1)
        if not _is_verdict(error):
            raise BackendUnavailable(
                f"the {op} kernel could not be tried ({cause}). Triton needs free memory on the GPU, a C compiler, "
                "Python's headers and a working cache folder (TRITON_CACHE_DIR). See to that, and run again"
            ) from error
        return f"cannot compile or run ({cause})"
    return None


def _gpu_answers() -> bool:
    """A refused launch or cuBLAS call leaves it usable. An illegal access fails every call from then on."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _is_verdict(error: BaseException | None) -> bool:
    if error is None:
        return True
    is_the_machines = isinstance(error, _NO_VERDICT) or re.search(_SAYS_NO_VERDICT, str(error))
    return not is_the_machines and _is_verdict(error.__cause__)


def _error(got: Tensor, wanted: Tensor) -> Tensor:
    """The worst element shows a stray write. The norm of each part shows a small fault where values are small."""
    difference, parts = got - wanted, 4 if wanted.ndim > 1 else 1
    pairs = zip(difference.chunk(parts), wanted.chunk(parts), strict=True)
    return torch.stack(
        [difference.abs().max() / wanted.abs().max(), *(2 * a.norm() / b.norm() for a, b in pairs)]
    ).max()
