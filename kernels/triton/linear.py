"""Matrix products, by cuBLAS."""

import torch
from torch import Tensor

from paribus.kernels.triton.column_sum import column_sum

_HAS_OUT_DTYPE = "dtype" in torch.ops.aten.mm.overloads()  # from torch 2.8 on, and for CUDA only


def _operand(x: Tensor) -> Tensor:
    """Beside the interpreter, multiply in fp32: most CPUs take a hundred times as long in fp16."""
    return x.float() if x.is_cpu else x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    a, b = _operand(x), _operand(weight).T
    return (torch.mm(a, b) if bias is None else torch.addmm(_operand(bias), a, b)).to(x.dtype)


def linear_input_grad(grad: Tensor, weight: Tensor, into: Tensor | None = None) -> Tensor:
    a, b = _operand(grad), _operand(weight)
    return (torch.mm(a, b) if into is None else _operand(into).addmm_(a, b)).to(grad.dtype)


def linear_weight_grad(grad: Tensor, x: Tensor, into: Tensor | None = None) -> Tensor:
    a, b = _operand(grad).T, _operand(x)
    if a.dtype == torch.float32:
        return torch.mm(a, b) if into is None else into.addmm_(a, b)
    # Without `out_dtype` the product is rounded to 16 bits once, as under autocast. Sums of products stay in fp32.
    product = torch.mm(a, b, out_dtype=torch.float32) if _HAS_OUT_DTYPE and a.is_cuda else torch.mm(a, b)
    return product.float() if into is None else into.add_(product)


def linear_bias_grad(grad: Tensor) -> Tensor:
    return column_sum(grad)
