"""`paribus.attention`. docs/attention.md shows it in a model."""

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from paribus.engine.functional.attention_checks import check_arguments, check_values
from paribus.engine.functional.attention_op import fused_attention, is_fused, mask_of
from paribus.kernels.contract.mask import UNBOUNDED
from paribus.kernels.dispatch.sdpa import padded_attention


def attention(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    mask: str = "bidirectional",
    dropout: float = 0.0,
    *,
    window: int | None = None,
    prefix: int | Tensor | None = None,
) -> Tensor:
    """`dropout(softmax(q @ k.T / sqrt(size))) @ v` for each head of sequences that lie end to end.

    Args:
        qkv: `[tokens, 3, heads, size]`: queries, keys and values.
        cu_seqlens: int32 `[sequences + 1]`: 0, and then the row at which each sequence ends.
        max_seqlen: No sequence is longer.
        mask: `bidirectional`, `causal` (a token sees itself and earlier ones) or `reverse` (itself and later ones).
        dropout: The share of attention weights to drop. It applies whenever it is above 0, so pass 0 to evaluate.
        window: A token sees only those that are at most this many positions away.
        prefix: How many tokens every token sees in spite of a `causal` mask, counted from the start; under `reverse`,
            from the end. One number, or a tensor with one for each sequence.

    Returns:
        `[tokens, heads, size]`, in the dtype of `qkv`, or in autocast's.
    """
    max_seqlen, dropout, window, prefix = _plain(max_seqlen), _plain(dropout), _plain(window), _plain(prefix)
    check_arguments(qkv, cu_seqlens, max_seqlen, mask, dropout, window, prefix)
    if not qkv.is_meta and torch.is_autocast_enabled(qkv.device.type) and qkv.dtype != torch.float64:
        qkv = qkv.to(torch.get_autocast_dtype(qkv.device.type))
    tokens, _, heads, size = qkv.shape
    if tokens == 0:
        return qkv[:, 2].clone()

    prefixes = prefix if isinstance(prefix, Tensor) else None
    reach = UNBOUNDED if window is None else min(window, UNBOUNDED - 1)
    shared = min(max(prefix, 1), UNBOUNDED) if isinstance(prefix, int) else UNBOUNDED if mask == "bidirectional" else 1
    rule = cu_seqlens, max_seqlen, prefixes, -shared if mask == "reverse" else shared, reach
    rows = qkv.flatten(1).float() if qkv.is_cpu and qkv.dtype == torch.float16 else qkv.flatten(1)
    context: Tensor
    if is_fused(rows.device, rows.dtype, operator.index(heads), operator.index(size), window is not None):
        # A sequence's dropout follows from the key in its first row.
        keys = torch.randint(2**62, (tokens,), device=qkv.device) if dropout else None
        context, _ = fused_attention(rows, heads, keys, dropout, *rule)
    else:
        context = _by_sdpa(rows, heads, dropout, *rule)
    return context.view(tokens, heads, size).to(qkv.dtype)


def _plain(x: Any) -> Any:
    """numpy's numbers, and tensors such as `lengths.max()`, as Python's."""
    return x.item() if isinstance(x, (np.generic, Tensor)) and x.ndim == 0 else x


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _by_sdpa(
    qkv: Tensor,
    heads: int,
    rate: float,
    cu_seqlens: Tensor,
    max_seqlen: int,
    prefixes: Tensor | None,
    prefix: int,
    window: int,
) -> Tensor:
    check_values(len(qkv), cu_seqlens, max_seqlen, prefixes)
    return padded_attention(qkv, heads, mask_of(prefixes, prefix, window), cu_seqlens, min(max_seqlen, len(qkv)), rate)
