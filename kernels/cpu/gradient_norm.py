import torch
from torch import Tensor

from paribus.kernels.cpu.native import run


def gradient_norm(grads: list[Tensor]) -> Tensor:
    return torch.tensor(sum(run("sum_of_squares", grad) for grad in grads) ** 0.5, dtype=torch.float32)
