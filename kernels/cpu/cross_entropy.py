import torch
from torch import Tensor

from paribus.kernels.cpu.native import run


def cross_entropy(logits: Tensor, bias: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    losses, bias_grad = bias.new_empty(len(logits)), torch.empty_like(bias)
    run("cross_entropy", logits, bias, targets, float(scale), losses, bias_grad)
    return losses, bias_grad
