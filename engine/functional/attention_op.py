"""The fused attention as a torch operator, which autograd differentiates and `torch.compile` calls as it is."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from paribus.engine.core.messages import say_aloud
from paribus.engine.device.startup import missing_tensor_cores
from paribus.engine.functional.attention_checks import check_values
from paribus.kernels.check.oracle import CheckCase, check_op
from paribus.kernels.contract.backend import Backend, Packing
from paribus.kernels.contract.dropout import Dropout, site_key
from paribus.kernels.contract.mask import UNBOUNDED, Mask
from paribus.kernels.contract.saved import SavedAttention
from paribus.kernels.contract.unavailable import BackendUnavailable
from paribus.kernels.dispatch.select import load_backend

_TIMED_LENGTH, _SITE = 512, site_key(0)


def mask_of(prefixes: Tensor | None, prefix: int, window: int) -> Mask:
    """With `prefixes`, `prefix` is 1 or -1 and gives their direction."""
    return Mask(prefix if prefixes is None else prefixes.clamp(1, UNBOUNDED).int() * prefix, window)


def _current(device: torch.device) -> AbstractContextManager[object]:
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def _proven(trial: CheckCase) -> Backend:
    """As at the start of a run: check the kernels on this GPU, and take the fastest tiles."""
    with _current(trial.device):
        ops = load_backend("triton", trial.device, trial.dtype)
        if reason := missing_tensor_cores(trial.device, trial.dtype):
            raise BackendUnavailable(reason)
        if fault := check_op("attention", ops, trial):
            raise BackendUnavailable(f"the attention kernel {fault}")
        from paribus.engine.device.choices import choose_tiles
        from paribus.kernels.triton.tuning import with_tiles

        return with_tiles(ops, choose_tiles(ops, trial, _TIMED_LENGTH, None))


def _prove_apart(trial: CheckCase) -> Backend:
    """A new thread has none of the caller's modes: autocast, inference, checkpointing, tracing or a default device."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_proven, trial).result()


@cache
def _backend(device: torch.device, dtype: torch.dtype, heads: int, size: int, has_window: bool) -> Backend | None:
    if dtype == torch.float64 or device.type not in ("cpu", "cuda"):
        return None
    try:
        if device.type == "cpu":
            return load_backend("cpu", device, dtype)
        mask = Mask(-9, 70 if has_window else UNBOUNDED)
        return _prove_apart(CheckCase(device, dtype, heads * size, heads, 0, 0, mask, 0.0, attention_dropout=0.1))
    except BackendUnavailable as error:
        say_aloud(f"paribus.attention runs on torch's SDPA, because {str(error).partition('. ')[0]}.")
        return None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_fused(device: torch.device, dtype: torch.dtype, heads: int, size: int, has_window: bool) -> bool:
    """Call it before `fused_attention`: the check needs autograd, which an operator cannot use."""
    return _backend(device, dtype, heads, size, has_window) is not None


def _call(
    qkv: Tensor,
    heads: int,
    keys: Tensor | None,
    rate: float,
    cu_seqlens: Tensor,
    max_seqlen: int,
    prefixes: Tensor | None,
    prefix: int,
    window: int,
) -> tuple[Backend, Mask, Packing, Dropout]:
    ops = _backend(qkv.device, qkv.dtype, heads, qkv.shape[1] // (3 * heads), window < UNBOUNDED)
    assert ops is not None
    keys = qkv.new_empty(len(qkv), dtype=torch.int64) if keys is None else keys
    no_positions = cu_seqlens  # the fused attention reads none
    packing = Packing(cu_seqlens.contiguous(), no_positions, keys, min(max_seqlen, len(qkv)))
    return ops, mask_of(prefixes, prefix, window), packing, Dropout(rate, _SITE)


def _dense(x: Tensor) -> Tensor:
    """Kernels load 16 bytes at a time."""
    return x if x.is_contiguous() and x.data_ptr() % 16 == 0 else x.clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("paribus::attention", mutates_args=())
def fused_attention(
    qkv: Tensor,
    heads: int,
    keys: Tensor | None,
    rate: float,
    cu_seqlens: Tensor,
    max_seqlen: int,
    prefixes: Tensor | None,
    prefix: int,
    window: int,
) -> tuple[Tensor, Tensor]:
    """The context, and the softmax's log-sums. `qkv` is `[tokens, 3 * heads * size]`."""
    ops, mask, packing, dropout = _call(qkv, heads, keys, rate, cu_seqlens, max_seqlen, prefixes, prefix, window)
    with _current(qkv.device):
        check_values(len(qkv), cu_seqlens, max_seqlen, prefixes)
        context, saved = ops.attention(_dense(qkv), heads, mask, packing, dropout)
    return context, saved.log_sum


@torch.library.custom_op("paribus::attention_backward", mutates_args=())
def _fused_backward(
    grad: Tensor,
    context: Tensor,
    log_sum: Tensor,
    qkv: Tensor,
    heads: int,
    keys: Tensor | None,
    rate: float,
    cu_seqlens: Tensor,
    max_seqlen: int,
    prefixes: Tensor | None,
    prefix: int,
    window: int,
) -> Tensor:
    ops, mask, packing, dropout = _call(qkv, heads, keys, rate, cu_seqlens, max_seqlen, prefixes, prefix, window)
    with _current(qkv.device):
        return ops.attention_backward(
            _dense(grad), SavedAttention(_dense(qkv), context, log_sum, mask, packing, dropout)
        )[0]


@fused_attention.register_fake
def _shapes(qkv: Tensor, heads: int, *_: Any) -> tuple[Tensor, Tensor]:
    tokens, width = qkv.shape
    return qkv.new_empty((tokens, width // 3)), qkv.new_empty((heads, tokens), dtype=torch.float32)


@_fused_backward.register_fake
def _backward_shape(grad: Tensor, context: Tensor, log_sum: Tensor, qkv: Tensor, *_: Any) -> Tensor:
    return qkv.new_empty(qkv.shape)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    kept = (*output, *inputs)
    ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in kept))
    ctx.others = [None if isinstance(x, Tensor) else x for x in kept]
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    kept = [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
    return _fused_backward(grad, *kept), *[None] * (len(kept) - 3)


fused_attention.register_autograd(_differentiate, setup_context=_keep)
