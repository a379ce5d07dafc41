import torch
from torch import Tensor


def gradient_norm(grads: list[Tensor]) -> Tensor:
    return torch.stack([grad.double().square().sum() for grad in grads]).sum().sqrt().float()
