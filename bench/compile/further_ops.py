"""The launches that ModernBERT's switches add to BERT's, op by op. A whole step would compile much more than these."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from paribus.bench.compile.meta_step import DTYPES
from paribus.bench.compile.offline import KernelLaunch, absent_gpu
from paribus.bench.compile.request import Request
from paribus.kernels.check.samples import pack
from paribus.kernels.contract.backend import Norm, Tables
from paribus.kernels.contract.dropout import Dropout, site_key
from paribus.kernels.dispatch.select import load_backend

_TOKENS = 512


def further_variants(request: Request) -> dict[str, KernelLaunch]:
    """By op. The gated MLP has ModernBERT-base's proportions, and the embedding has only its table of words."""
    dtype, hidden, size = DTYPES[request.precision], request.hidden, request.hidden // request.heads
    ops, inner = load_backend("triton", torch.device("meta"), dtype), 3 * hidden // 2
    packing, dropout = pack([_TOKENS]), Dropout(request.dropout, site_key(0))
    launches: list[KernelLaunch] = []
    variants: dict[str, KernelLaunch] = {}

    def rows(width: int) -> Tensor:
        return floats(_TOKENS, width).to(dtype)

    def floats(*shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device="meta")

    def record(name: str, op: Callable[..., Any], *arguments: object) -> Any:
        results = op(*arguments)
        variants[name] = launches.pop()
        return results

    norm, stream, ids = Norm(floats(hidden), floats(hidden), 1e-5), floats(_TOKENS, hidden), packing.positions
    with absent_gpu(request.arch, launches.append):
        tables = Tables(floats(request.vocabulary, hidden), None, None)
        record("embedding-words", ops.embedding, ids, ids, tables, norm, packing, dropout, dtype)
        if size % 2 == 0:
            record("rotary", ops.rotary, rows(3 * hidden), floats(_TOKENS, size), ids)
            record("rotary_backward", ops.rotary_backward, rows(3 * hidden), floats(_TOKENS, size), ids)
        out, saved = record("bias_geglu", ops.bias_geglu, rows(2 * inner), floats(2 * inner))
        record("bias_geglu_backward", ops.bias_geglu_backward, out, saved)
        out, saved = record("stream_norm", ops.stream_norm, rows(hidden), norm.bias, stream, norm, packing, dropout)
        record("stream_norm_backward", ops.stream_norm_backward, out, stream, saved)
    return variants
