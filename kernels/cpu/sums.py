from collections.abc import Sequence

from torch import Tensor

from paribus.kernels.contract.backend import Sums
from paribus.kernels.cpu.native import run


def add_sums(sums: Sequence[Sums], into: Tensor) -> None:
    for each, part in zip(sums, into.split_with_sizes([each.rows.shape[1] for each in sums]), strict=True):
        run("add_rows", each.rows, part)
