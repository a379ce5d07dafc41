from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.cpu.native import run


def cross_entropy(logits: Tensor, bias: Tensor, targets: Tensor, scale: Tensor) -> tuple[Tensor, Sums]:
    losses, sums = bias.new_empty(len(logits)), bias.new_zeros((1, logits.shape[1]))
    scales = scale.expand(len(logits)).contiguous()
    run("cross_entropy", logits, bias, targets, scales, losses, sums[0, : len(bias)])
    return losses, Sums(sums)
