"""Lend the memory of gradients that backward has yet to write to activations that it will be done with by then.

At a CPU's small batches the gradients are as large as all activations, so this saves a tenth of a step's memory.
"""

from torch import Tensor

from paribus.kernels.contract.backend import Backend, replace_ops


def lending(ops: Backend, memory: Tensor) -> Backend:
    """Ops whose GEMMs go into the vector `memory` while they fit."""

    def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        nonlocal memory
        size, out = x.shape[0] * weight.shape[0], None
        if size <= memory.shape[0]:
            out, memory = memory[:size].view(x.shape[0], -1), memory[size:]
        return ops.linear(x, weight, bias, out)

    return replace_ops(ops, linear=linear)
