import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.kernels.contract.backend import NO_TARGET, Sums
from paribus.kernels.reference.sums import side_by_side
from paribus.kernels.reference.tape import Tape


def cross_entropy(logits: Tensor, bias: Tensor, targets: Tensor, scale: Tensor) -> tuple[Tensor, Sums]:
    def function(logits: Tensor, bias: Tensor) -> Tensor:
        return F.cross_entropy(logits[:, : len(bias)] + bias, targets.long(), ignore_index=NO_TARGET, reduction="none")

    tape = Tape(function, logits, bias)
    losses = tape.output(bias.dtype)
    logits_grad, bias_grad = tape.grads(torch.ones_like(losses) * scale)
    logits.copy_(logits_grad)
    return losses, side_by_side(bias_grad, bias.new_zeros(logits.shape[1] - len(bias)))
