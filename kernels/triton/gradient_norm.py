import torch
from torch import Tensor


def gradient_norm(grads: list[Tensor]) -> Tensor:
    # A GPU sums as a tree, all tensors in a few launches. A CPU sums in long chains, which lose digits in fp32.
    norms = torch._foreach_norm(grads, 2, dtype=torch.float64 if grads[0].is_cpu else None)
    return torch.stack(norms).square().sum().sqrt().float()
