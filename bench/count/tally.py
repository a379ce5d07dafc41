"""Count what work on `meta` tensors would ask of a GPU.

A torch op that writes something is one launch, and an op on lists of tensors as many as torch splits it into. It moves
each of its inputs and outputs once, whole, whatever a cache would hold. An op that picks rows moves only those.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GEMMS = {"mm", "addmm", "addmm_", "bmm"}

_FREE = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "_unsafe_view", "resize_"}
_FILLS = {"zeros_like", "ones_like", "new_zeros", "new_ones", "new_full"}  # they take only a shape from their input
_OVERWRITES = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"}
_GATHERS = {"embedding", "index", "index_select", "gather"}
_CHUNK, _CHUNKS_IN_A_LAUNCH, _TENSORS_IN_A_LAUNCH = 1 << 16, 320, (110, 64, 48, 36, 30)  # by the number of lists

_UPDATED = {  # what a kernel both reads and writes
    "norm_kernel": ["x"],
    "bias_gelu_backward_kernel": ["grad"],
    "bias_geglu_backward_kernel": ["grad", "x"],
    "cross_entropy_grad_kernel": ["logits"],
    "add_sums_kernel": ["into"],
    "update_kernel": ["masters", "means", "squares"],
}


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.launches, self.bytes = Counter[str](), Counter[str]()  # by name; the bytes leave out GEMMs
        self.waits = 0  # of the host for the device

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if name == "_local_scalar_dense" and args[0].is_meta:
            self.waits += 1
            return torch.ones([], dtype=args[0].dtype).item()
        if name == "_to_copy" and kwargs.get("device", args[0].device) != args[0].device:
            self.waits += not kwargs.get("non_blocking", False)
            return torch.ones_like(args[0], device=kwargs["device"], dtype=kwargs.get("dtype"))
        result = op(*args, **kwargs)
        if not op.is_view and name not in _FREE and _on_device(args, kwargs, result):
            self.launches[name] += _launches(name, args)
            if name not in GEMMS:
                self.bytes[name] += _moved(name, args, kwargs, result)
        return result

    def add_kernel(self, name: str, arguments: dict[str, Any]) -> None:
        """One launch of a Triton kernel, or with no arguments a GEMM by cuBLAS."""
        sizes = {key: _size(value) for key, value in arguments.items()}
        if name in _UPDATED:
            sizes |= {key: 2 * sizes[key] for key in _UPDATED[name]}
        if arguments.get("STREAM"):
            sizes["residual" if name == "norm_kernel" else "input_grad"] *= 2
        elif name == "rotary_kernel":  # it reads and writes queries and keys, and backward also reads the values
            sizes["qkv"] = sizes["qkv"] // 3 * (5 if sizes["partial_sums"] else 4)
            sizes["turns"] = min(sizes["turns"], arguments["height"] * 8 * arguments["HALF"])
        elif name == "embedding_kernel":
            sizes |= {key: 4 * arguments["out"].numel() for key in sizes if key.endswith("_table") and sizes[key]}
        elif name == "scatter_runs_kernel":
            sizes["table"] = 2 * min(sizes["table"], sizes["x"])
        self.launches[name] += 1
        self.bytes += Counter({name: sum(sizes.values())})


def _on_device(*values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor) and value.is_meta]


def _size(*values: Any) -> int:
    """An expanded tensor counts what it stores."""
    return sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in _on_device(values))


def _launches(name: str, args: Sequence[Any]) -> int:
    if not name.startswith(("_foreach", "_fused")):
        return 1
    lists = sum(isinstance(value, list) and len(value) > 0 for value in args)
    chunks = sum(-(-tensor.numel() // _CHUNK) for tensor in args[0])
    return int(max(-(-chunks // _CHUNKS_IN_A_LAUNCH), -(-len(args[0]) // _TENSORS_IN_A_LAUNCH[lists - 1])))


def _moved(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> int:
    if name in _FILLS:
        return _size(result)
    if name in _GATHERS:
        return 2 * _size(result) + _size(args[1:])
    if name == "index_copy_":
        return 2 * _size(args[3]) + _size(args[2])
    if name == "nll_loss_forward":  # it reads one element of each row
        return 2 * _size(args[1])
    if name == "nll_loss_backward":
        return _size(result)
    if name == "_fused_adamw_":  # it writes the gradients only if it unscales them
        return _size(args) + _size(args[0], args[2:4], args[1] if kwargs.get("grad_scale") is not None else [])
    if name.endswith("_"):
        return _size(args, kwargs) + (0 if name in _OVERWRITES else _size(args[0]))
    return _size(args, kwargs, result)
