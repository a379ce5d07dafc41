import torch
from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape, widen


def _rotated(qkv: Tensor, turns: Tensor, positions: Tensor) -> Tensor:
    queries_and_keys, values = qkv.tensor_split([2 * qkv.shape[1] // 3], 1)
    a, b = queries_and_keys.unflatten(1, (-1, turns.shape[1])).chunk(2, 2)
    cos, sin = turns[positions, None].chunk(2, 2)
    return torch.cat([torch.cat([a * cos - b * sin, b * cos + a * sin], 2).flatten(1), values], 1)


def rotary(qkv: Tensor, turns: Tensor, positions: Tensor) -> None:
    qkv.copy_(_rotated(widen(qkv), turns, positions))


def rotary_backward(grad: Tensor, turns: Tensor, positions: Tensor) -> Sums:
    """The op is linear, so its gradient is the same at any input."""
    (qkv_grad,) = Tape(lambda qkv: _rotated(qkv, turns, positions), torch.zeros_like(widen(grad))).grads(grad)
    grad.copy_(qkv_grad)
    return side_by_side(qkv_grad.sum(0))
