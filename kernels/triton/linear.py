"""GEMMs, by torch's calls of cuBLAS.

Beside the interpreter they are the reference's, in fp32: most CPUs take a hundred times as long in fp16.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.kernels import reference
from paribus.kernels.triton import runtime


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    return (reference.linear if runtime.INTERPRETED else F.linear)(x, weight, bias)


def linear_input_grad(grad: Tensor, weight: Tensor, into: Tensor | None = None) -> Tensor:
    if runtime.INTERPRETED:
        return reference.linear_input_grad(grad, weight, into)
    return torch.mm(grad, weight) if into is None else into.addmm_(grad, weight)


def linear_weight_grad(grad: Tensor, x: Tensor, into: Tensor, adds: bool) -> None:
    """In 16 bits this rounds the GEMM once, as autocast does. Runs take the ways in `cublas`, which do not."""
    if runtime.INTERPRETED:
        reference.linear_weight_grad(grad, x, into, adds)
    elif grad.dtype == torch.float32:
        into.addmm_(grad.T, x, beta=int(adds))
    else:
        (into.add_ if adds else into.copy_)(torch.mm(grad.T, x))
