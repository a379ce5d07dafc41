"""Variable-length attention: one launch forward and two backward. The kernels are in `flash`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from paribus.kernels.backend import Mask, Packing
from paribus.kernels.dropout import Dropout
from paribus.kernels.errors import BackendUnavailable
from paribus.kernels.saved import SavedAttention
from paribus.kernels.triton.dropout import dropout_arguments
from paribus.kernels.triton.flash.backward import attention_key_value_grad_kernel, attention_query_grad_kernel
from paribus.kernels.triton.flash.forward import attention_kernel
from paribus.kernels.triton.settings import AttentionTilings, Tiling, settings
from paribus.kernels.triton.tiles import ceil_div, power_of_two

MAX_HEAD_SIZE = 128


def _head_size(call: SavedAttention) -> int:
    return call.context.shape[1] // len(call.log_sum)


def offered_tilings(device: torch.device, dtype: torch.dtype, size: int) -> list[AttentionTilings]:
    """For heads of `size` features. The first is the default."""
    card = settings(device)
    if size > MAX_HEAD_SIZE:
        raise BackendUnavailable(
            f"a head has {size} features, and the triton backend takes at most {MAX_HEAD_SIZE}. "
            "Use more heads, or set runtime.backend=reference"
        )
    if dtype == torch.float32:
        return [card.fp32]
    return [card.narrow_heads, *card.rivals] if size <= 64 else [card.wide_heads]


def _tilings(call: SavedAttention, names: Sequence[str]) -> AttentionTilings:
    offered = offered_tilings(call.qkv.device, call.qkv.dtype, _head_size(call))
    if not names:
        return offered[0]
    kernels = zip(names, zip(*offered, strict=True), strict=True)
    return AttentionTilings(*(next((each for each in own if each.name == name), own[0]) for name, own in kernels))


def _grid(call: SavedAttention, tiling: Tiling) -> tuple[int, int, int]:
    return ceil_div(call.packing.longest, tiling.owned), len(call.log_sum), len(call.packing.offsets) - 1


def _arguments(call: SavedAttention, tiling: Tiling, owned: str, walked: str) -> dict[str, object]:
    (tokens, width), size = call.context.shape, _head_size(call)
    return {
        "offsets": call.packing.offsets,
        "tokens": tokens,
        "mask": int(call.mask),
        "scale": size**-0.5,
        **dropout_arguments(call.dropout, call.packing),
        "WIDTH": width,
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
    qkv: Tensor, heads: int, mask: Mask, packing: Packing, dropout: Dropout, tiles: Sequence[str] = ()
) -> tuple[Tensor, SavedAttention]:
    context = qkv.new_empty((len(qkv), qkv.shape[1] // 3))
    log_sum = qkv.new_empty((heads, len(qkv)), dtype=torch.float32)
    saved = SavedAttention(qkv, context, log_sum, mask, packing, dropout)
    tiling = _tilings(saved, tiles).forward
    attention_kernel[_grid(saved, tiling)](qkv, context, log_sum, **_arguments(saved, tiling, "QUERIES", "KEYS"))
    return context, saved


def attention_backward(grad: Tensor, saved: SavedAttention, tiles: Sequence[str] = ()) -> Tensor:
    qkv, context, log_sum = saved.qkv, saved.context, saved.log_sum
    qkv_grad, delta = torch.empty_like(qkv), torch.empty_like(log_sum)
    _, by_queries, by_keys = _tilings(saved, tiles)
    transposes = settings(qkv.device).transposes
    attention_query_grad_kernel[_grid(saved, by_queries)](
        *(qkv, context, grad, log_sum, delta, qkv_grad),
        **_arguments(saved, by_queries, "QUERIES", "KEYS"),
        TRANSPOSES=transposes,
    )
    attention_key_value_grad_kernel[_grid(saved, by_keys)](
        *(qkv, grad, log_sum, delta, qkv_grad),
        **_arguments(saved, by_keys, "KEYS", "QUERIES"),
        TRANSPOSES=transposes,
    )
    return qkv_grad
