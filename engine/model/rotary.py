from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(16)
def turns(positions: int, size: int, theta: float, device: torch.device) -> Tensor:
    """The table of `Backend.rotary`. Its angles are rounded to fp32, as those of published models were in training."""
    frequencies = 1 / theta ** (torch.arange(0, size, 2, dtype=torch.float32, device="cpu") / size)
    angles = torch.outer(torch.arange(positions, dtype=torch.float32, device="cpu"), frequencies).double()
    return torch.cat([angles.cos(), angles.sin()], 1).to(device, torch.float32)
