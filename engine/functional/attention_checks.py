"""Refuse wrong arguments of `paribus.attention`. On a GPU, wrong offsets would read and write beyond a tensor."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.utils.weak import WeakIdKeyDictionary

from paribus.kernels.contract.dropout import MAX_EXTENT
from paribus.kernels.contract.mask import NAMED_MASKS

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_MAX_SEQUENCES = 65535  # of a CUDA grid's third axis

_checked = WeakIdKeyDictionary()


def check_arguments(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    mask: str,
    dropout: float,
    window: int | None,
    prefix: int | Tensor | None,
) -> None:
    """All that can be told without reading a tensor."""
    if not isinstance(qkv, Tensor) or qkv.ndim != 4 or qkv.shape[1] != 3 or not qkv.shape[2] * qkv.shape[3]:
        raise ValueError(f"qkv must be [tokens, 3, heads, size], and is {_shown(qkv)}. Lay the sequences end to end")
    if not torch.compiler.is_compiling() and unpack_dual(qkv).tangent is not None:  # torch would take it for 0
        raise ValueError("qkv has a tangent, and paribus.attention has no forward-mode derivative. Use backward")
    if qkv.dtype not in _DTYPES:
        raise ValueError(f"qkv must be float16, bfloat16, float32 or float64, and is {_shown(qkv)}")
    if (
        not isinstance(cu_seqlens, Tensor)
        or cu_seqlens.ndim != 1
        or cu_seqlens.dtype != torch.int32
        or cu_seqlens.shape[0] == 0
    ):
        raise ValueError(
            f"cu_seqlens must be int32 [sequences + 1], and is {_shown(cu_seqlens)}. "
            "Pass torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()"
        )
    sequences = cu_seqlens.shape[0] - 1
    if qkv.is_cuda and sequences > _MAX_SEQUENCES:
        raise ValueError(
            f"cu_seqlens has {sequences} sequences, and a GPU takes at most {_MAX_SEQUENCES}. Split the batch"
        )
    if not _is_count(max_seqlen) or max_seqlen > MAX_EXTENT:
        raise ValueError(
            f"max_seqlen must be an int from 0 to {MAX_EXTENT}, and is {_shown(max_seqlen)}. Pass int(lengths.max())"
        )
    if max_seqlen * 3 * qkv.shape[2] * qkv.shape[3] >= 2**31:
        raise ValueError(f"{max_seqlen} tokens of qkv have 2^31 elements or more. Pass fewer heads at a time")
    if not isinstance(mask, str) or mask not in NAMED_MASKS:
        raise ValueError(f"mask must be bidirectional, causal or reverse, and is {_shown(mask)}")
    if not isinstance(dropout, (int, float)) or not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and less than 1, and is {_shown(dropout)}")
    if window is not None and not _is_count(window):
        raise ValueError(f"window must be None or an int of 0 or more, and is {_shown(window)}")
    if prefix is not None and mask == "bidirectional":
        raise ValueError("A bidirectional mask has no prefix, since every token sees all others. Pass mask='causal'")
    is_lengths = (
        isinstance(prefix, Tensor) and prefix.shape == (sequences,) and prefix.dtype in (torch.int32, torch.int64)
    )
    if prefix is not None and not _is_count(prefix) and not is_lengths:
        raise ValueError(
            f"prefix must be an int of 0 or more, or int32 or int64 [{sequences}], and is {_shown(prefix)}"
        )
    for name, other in (("cu_seqlens", cu_seqlens), ("prefix", prefix)):
        if isinstance(other, Tensor) and other.device != qkv.device:
            raise ValueError(f"{name} is on {other.device}, and qkv is on {qkv.device}. Pass {name}.to(qkv.device)")


def check_values(tokens: int, cu_seqlens: Tensor, max_seqlen: int, prefixes: Tensor | None) -> None:
    if cu_seqlens.is_meta or (cu_seqlens.is_cuda and torch.cuda.is_current_stream_capturing()):
        return
    _check_once(_check_offsets, cu_seqlens, tokens, max_seqlen)
    if prefixes is not None:
        _check_once(_check_prefixes, prefixes)


def _check_once(check: Callable[..., None], x: Tensor, *limits: int) -> None:
    """Reading a tensor waits for the GPU, so the layers that share one share its check, until the tensor changes."""
    state = None if x.is_inference() else (check, x._version, *limits)  # in inference mode torch counts no changes
    if state is None or _checked.get(x) != state:
        check(x.cpu(), *limits)
        _checked[x] = state


def _check_offsets(cu_seqlens: Tensor, tokens: int, max_seqlen: int) -> None:
    first, last, lengths = int(cu_seqlens[0]), int(cu_seqlens[-1]), cu_seqlens.long().diff()
    if (first, last) != (0, tokens):
        raise ValueError(f"cu_seqlens must run from 0 to the {tokens} tokens of qkv, and runs from {first} to {last}")
    if lengths.min() < 0:
        place = int(lengths.argmin())
        raise ValueError(
            f"cu_seqlens must never fall, and has {cu_seqlens[place : place + 2].tolist()} at index {place}"
        )
    if lengths.max() > max_seqlen:
        raise ValueError(
            f"max_seqlen is {max_seqlen}, and sequence {int(lengths.argmax())} has {int(lengths.max())} tokens"
        )


def _check_prefixes(prefixes: Tensor) -> None:
    if prefixes.min() < 0:
        raise ValueError(
            f"prefix must be 0 or more, and is {int(prefixes.min())} for sequence {int(prefixes.argmin())}"
        )


def _is_count(x: object) -> bool:
    return isinstance(x, int) and not isinstance(x, bool) and x >= 0


def _shown(x: object) -> str:
    return f"{str(x.dtype).removeprefix('torch.')} {list(x.shape)}" if isinstance(x, Tensor) else repr(x)[:60]
