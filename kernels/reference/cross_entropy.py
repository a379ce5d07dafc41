import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.kernels.reference.tape import Tape


def cross_entropy(logits: Tensor, bias: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    def function(logits: Tensor, bias: Tensor) -> Tensor:
        return F.cross_entropy(logits[:, : len(bias)] + bias, targets.long(), reduction="none")

    tape = Tape(function, logits, bias)
    losses = tape.output(bias.dtype)
    logits_grad, bias_grad = tape.grads(torch.full_like(losses, scale))
    logits.copy_(logits_grad)
    return losses, bias_grad
