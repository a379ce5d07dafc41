"""Variable-length attention: one launch forward and two backward.

The kernels are in `flash`. On a V100, a tiling can put a kernel of `paribus.kernels.volta` in the place of any of them.
"""

from functools import cache

import torch
from torch import Tensor

from paribus.kernels.contract.backend import Packing, Sums
from paribus.kernels.contract.dropout import Dropout
from paribus.kernels.contract.mask import UNBOUNDED, Mask
from paribus.kernels.contract.saved import SavedAttention
from paribus.kernels.contract.unavailable import BackendUnavailable
from paribus.kernels.triton.dropout import dropout_arguments
from paribus.kernels.triton.flash.backward import attention_key_value_grad_kernel, attention_query_grad_kernel
from paribus.kernels.triton.flash.forward import attention_kernel
from paribus.kernels.triton.launch_table import AttentionTilings, Tiling, settings
from paribus.kernels.triton.tiles import ceil_div, power_of_two
from paribus.kernels.volta.launch import CudaKernel

MAX_HEAD_SIZE = 128

# By `Tiling.is_cuda`.
_FORWARD = attention_kernel, CudaKernel("attention_kernel", tensors=3)
_QUERY_GRAD = attention_query_grad_kernel, CudaKernel("attention_query_grad_kernel", tensors=7)
_KEY_VALUE_GRAD = attention_key_value_grad_kernel, CudaKernel("attention_key_value_grad_kernel", tensors=6)


def offered_tilings(device: torch.device, dtype: torch.dtype, size: int) -> list[AttentionTilings]:
    """For heads of `size` features. The first is the default."""
    gpu = settings(device)
    if size > MAX_HEAD_SIZE:
        raise BackendUnavailable(
            f"a head has {size} features, and the triton backend takes at most {MAX_HEAD_SIZE}. "
            "Use more heads, or set runtime.backend=reference"
        )
    if dtype == torch.float32:
        return [gpu.fp32]
    if size > 64:
        return [gpu.wide_heads]
    return [gpu.narrow_heads, *gpu.rivals, *([gpu.cuda] if gpu.cuda and size == 64 else [])]


def _tilings(qkv: Tensor, size: int, names: tuple[str, ...]) -> AttentionTilings:
    return _named(tuple(offered_tilings(qkv.device, qkv.dtype, size)), names)


@cache
def _named(offered: tuple[AttentionTilings, ...], names: tuple[str, ...]) -> AttentionTilings:
    if not names:
        return offered[0]
    kernels = zip(names, zip(*offered, strict=True), strict=True)
    return AttentionTilings(*(next((each for each in own if each.name == name), own[0]) for name, own in kernels))


def _arguments(call: SavedAttention, size: int) -> tuple[object, ...]:
    _, context, _, mask, packing, dropout = call
    rule = mask.arguments(packing.cu_seqlens)
    return packing.cu_seqlens, *rule, context.shape[0], size**-0.5, *dropout_arguments(dropout, packing)


@cache
def _options(
    tiling: Tiling, owned: str, walked: str, heads: int, size: int, drops: bool, window: bool
) -> dict[str, object]:
    return {
        "DROPOUT": drops,
        "WINDOW": window,
        "WIDTH": heads * size,
        "SIZE": size,
        "FEATURES": max(power_of_two(size), 16),  # the least that `tl.dot` takes
        owned: tiling.owned,
        walked: tiling.walked,
        "num_warps": tiling.warps,
        "num_stages": tiling.stages,
        "maxnreg": tiling.registers,
        "enable_fp_fusion": True,
    }


def attention(
    qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout, tiles: tuple[str, ...] = ()
) -> tuple[Tensor, SavedAttention]:
    tokens, size = qkv.shape[0], qkv.shape[1] // (3 * heads)
    context, log_sum = qkv.new_empty((tokens, heads * size)), qkv.new_empty((heads, tokens), dtype=torch.float32)
    saved, tiling = SavedAttention(qkv, context, log_sum, mask, packing, dropout), _tilings(qkv, size, tiles).forward
    _FORWARD[tiling.is_cuda][ceil_div(packing.max_seqlen, tiling.owned), heads, packing.cu_seqlens.shape[0] - 1](
        *(qkv, context, log_sum, *_arguments(saved, size)),
        **_options(tiling, "QUERIES", "KEYS", heads, size, dropout.rate > 0, mask.window < UNBOUNDED),
    )
    return context, saved


def attention_backward(grad: Tensor, saved: SavedAttention, tiles: tuple[str, ...] = ()) -> tuple[Tensor, Sums]:
    qkv, context, log_sum, mask, packing, dropout = saved
    heads, sequences = log_sum.shape[0], packing.cu_seqlens.shape[0] - 1
    size = context.shape[1] // heads
    _, by_queries, by_keys = _tilings(qkv, size, tiles)
    # One grid for both, so that together they fill every row of the sums.
    grid = ceil_div(packing.max_seqlen, min(by_queries.owned, by_keys.owned)), heads, sequences
    qkv_grad, delta = torch.empty_like(qkv), torch.empty_like(log_sum)
    sums = log_sum.new_empty((grid[0] * sequences, 3 * heads * size))
    arguments = grad, log_sum, delta, qkv_grad, sums, *_arguments(saved, size)
    variant, is_volta = (heads, size, dropout.rate > 0, mask.window < UNBOUNDED), settings(qkv.device).is_volta
    _QUERY_GRAD[by_queries.is_cuda][grid](
        qkv, context, *arguments, **_options(by_queries, "QUERIES", "KEYS", *variant), VOLTA=is_volta
    )
    _KEY_VALUE_GRAD[by_keys.is_cuda][grid](
        qkv, *arguments, **_options(by_keys, "KEYS", "QUERIES", *variant), VOLTA=is_volta
    )
    return qkv_grad, Sums(sums)
