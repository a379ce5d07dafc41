from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.cpu.native import run


def rotary(qkv: Tensor, turns: Tensor, positions: Tensor) -> None:
    run("rotary", qkv, turns, positions)


def rotary_backward(grad: Tensor, turns: Tensor, positions: Tensor) -> Sums:
    bias_grad = turns.new_empty(grad.shape[1])
    run("rotary_backward", grad, turns, positions, bias_grad)
    return Sums(bias_grad[None])
