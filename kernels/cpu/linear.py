"""GEMMs.

On AMD processors they are the kernel of `csrc/gemm.h`, since MKL leaves their AVX-512 unused and oneDNN compiles a
GEMM for each new number of tokens. Elsewhere they are torch's: MKL in fp32, and in bf16 oneDNN, which can use AMX.
"""

import torch
from torch import Tensor

from paribus.kernels.cpu import native
from paribus.kernels.cpu.native import run

PREFERS_OWN: bool = native.kernels.is_amd()


def _is_own(dtype: torch.dtype) -> bool:
    kernels = native.kernels
    return PREFERS_OWN and bool(kernels.has_fp32_gemm if dtype == torch.float32 else kernels.has_bf16_gemm)


def _own_gemm(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None, adds: bool) -> Tensor:
    """`a @ b.T + bias`, written or added to `out` if that is given."""
    out = a.new_empty((len(a), len(b))) if out is None else out
    operands = [(x, False) if x.is_contiguous() else (x.T, True) for x in (a, b)]
    run("gemm", *operands[0], *operands[1], bias, out, adds)
    return out


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    if _is_own(x.dtype):
        return _own_gemm(x, weight, bias, out, False)
    return torch.mm(x, weight.T, out=out) if bias is None else torch.addmm(bias, x, weight.T, out=out)


def linear_input_grad(grad: Tensor, weight: Tensor, into: Tensor | None = None) -> Tensor:
    if _is_own(grad.dtype):
        return _own_gemm(grad, weight.T, None, into, into is not None)
    return grad @ weight if into is None else into.addmm_(grad, weight)


def linear_weight_grad(grad: Tensor, x: Tensor, into: Tensor, adds: bool) -> None:
    if _is_own(grad.dtype):
        _own_gemm(grad.T, x.T, None, into, adds)
    elif grad.dtype == torch.float32:
        into.addmm_(grad.T, x, beta=int(adds))
    else:
        (into.add_ if adds else into.copy_)(grad.T @ x)
