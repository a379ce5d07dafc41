"""Matrix products through oneDNN.

Torch sends bf16 products there by itself. It sends fp32 ones to MKL, which is half as fast on AMD processors.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.kernels.cpu.native import run

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.dtype == torch.float32 and _HAS_ONEDNN:
        out: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return out
    return F.linear(x, weight, bias)


def linear_input_grad(grad: Tensor, weight: Tensor, into: Tensor | None = None) -> Tensor:
    if into is None:
        return linear(grad, weight.T)
    return into.add_(linear(grad, weight.T)) if grad.dtype == torch.float32 else into.addmm_(grad, weight)


def linear_weight_grad(grad: Tensor, x: Tensor, into: Tensor | None = None) -> Tensor:
    product = linear(grad.T, x.T)
    return product.float() if into is None else into.add_(product)


def linear_bias_grad(grad: Tensor) -> Tensor:
    out = grad.new_empty(grad.shape[1], dtype=torch.float32)
    run("column_sums", grad, out)
    return out
