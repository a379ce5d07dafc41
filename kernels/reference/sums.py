from collections.abc import Sequence

import torch
from torch import Tensor

from paribus.kernels.contract.backend import Sums


def side_by_side(*grads: Tensor) -> Sums:
    return Sums(torch.cat(grads)[None])


def add_sums(sums: Sequence[Sums], into: Tensor) -> None:
    into += torch.cat([each.rows.sum(0) for each in sums])
