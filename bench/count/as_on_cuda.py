"""Make torch pick the ops for `meta` tensors that it picks for CUDA ones under autocast.

Left alone it would take no autocast, the unfused dropout and attention by plain GEMMs, which would wrong the peer.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class AsOnCuda(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        replacements: dict[Any, Any] = {
            F.linear: self._linear,
            F.layer_norm: _layer_norm,
            F.dropout: _dropout,
            F.scaled_dot_product_attention: _flash_attention,
        }
        return replacements.get(function, function)(*args, **(kwargs or {}))

    def _linear(self, *operands: Tensor | None) -> Tensor:
        return F.linear(*(operand.to(self._dtype) for operand in operands if operand is not None))


def _layer_norm(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return F.layer_norm(x.float(), *args, **kwargs)


def _dropout(x: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    return torch.native_dropout(x, p, training)[0] if p else x


def _flash_attention(q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None = None, **options: Any) -> Any:
    """Its fastest kernel, which takes no mask."""
    return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, options["dropout_p"], options["is_causal"])[0]
