"""Weight gradients from 16-bit operands straight into fp32, which torch cannot do before 2.8.

These call the cuBLAS that torch has loaded, with torch's handle and stream. cuBLAS counts by columns, so it sees each
of our matrices transposed, and `into = grad.T @ x` becomes `x' @ grad'.T`.
"""

import ctypes
import math
import weakref
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_uint32, c_uint64, c_void_p
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

from paribus.kernels.contract.backend import Backend, replace_ops

# From library_types.h, cublas_api.h and cublasLt.h
TYPES = {torch.float32: 0, torch.float16: 2, torch.bfloat16: 14}
OP_N, OP_T, COMPUTE_32F, GEMM_DEFAULT, STATUS_ALLOC_FAILED = 0, 1, 68, -1, 3
DESC_TRANSB, PREF_MAX_WORKSPACE_BYTES, PREF_MIN_ALIGNMENTS = 4, 1, (5, 6, 7, 8)

_F32 = TYPES[torch.float32]
_FACTORS = byref(c_float(0)), byref(c_float(1))
_WORKSPACE = 32 << 20  # bytes, for splitting the long sum over tokens


@cache
def _library() -> Any:
    return ctypes.CDLL("libtorch_cuda.so")  # a search for a symbol goes on into the libraries that it links


def call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise (MemoryError if status == STATUS_ALLOC_FAILED else RuntimeError)(
            f"{name} failed with cuBLAS status {status}"
        )


def _address(x: Tensor) -> c_void_p:
    return c_void_p(x.data_ptr())


def by_cublas(grad: Tensor, x: Tensor, into: Tensor, adds: bool) -> None:
    (tokens, outputs), inputs, kind = grad.shape, x.shape[1], TYPES[x.dtype]
    call(
        *("cublasGemmEx", c_void_p(torch.cuda.current_blas_handle()), OP_N, OP_T, inputs, outputs, tokens),
        *(_FACTORS[1], _address(x), kind, inputs, _address(grad), kind, outputs),
        *(_FACTORS[adds], _address(into), _F32, inputs, COMPUTE_32F, GEMM_DEFAULT),
    )


class _Plan:
    """cuBLASLt's descriptors for one shape, and the algorithm that it expects to be the fastest."""

    def __init__(self, handle: int, tokens: int, outputs: int, inputs: int, kind: int, alignment: int) -> None:
        self.description = self._create("MatmulDesc", COMPUTE_32F, _F32)
        call("cublasLtMatmulDescSetAttribute", self.description, DESC_TRANSB, byref(c_int(OP_T)), c_uint64(4))
        self.x, self.grad, self.into = (
            self._create("MatrixLayout", own, *map(c_uint64, (rows, columns, rows)))
            for own, rows, columns in [(kind, inputs, tokens), (kind, outputs, tokens), (_F32, inputs, outputs)]
        )
        wishes = self._create("MatmulPreference")
        limits = dict.fromkeys(PREF_MIN_ALIGNMENTS, c_uint32(alignment))
        for name, limit in [*limits.items(), (PREF_MAX_WORKSPACE_BYTES, c_uint64(_WORKSPACE))]:
            call("cublasLtMatmulPreferenceSetAttribute", wishes, name, byref(limit), c_uint64(ctypes.sizeof(limit)))
        self.algorithm, found = (c_uint64 * 12)(), c_int()  # a heuristic's result starts with its algorithm
        layouts, results = (self.x, self.grad, self.into, self.into), (1, self.algorithm, byref(found))
        search = _library().cublasLtMatmulAlgoGetHeuristic
        self.exists = not search(c_void_p(handle), self.description, *layouts, wishes, *results) and found.value > 0

    def _create(self, kind: str, *arguments: object) -> c_void_p:
        call(f"cublasLt{kind}Create", byref(made := c_void_p()), *arguments)
        weakref.finalize(self, getattr(_library(), f"cublasLt{kind}Destroy"), made).atexit = False
        return made


_plan = lru_cache(1024)(_Plan)


def by_cublaslt(grad: Tensor, x: Tensor, into: Tensor, adds: bool) -> None:
    alignment = math.gcd(256, grad.data_ptr(), x.data_ptr(), into.data_ptr())
    handle = torch.cuda.current_blas_handle()  # it serves both libraries
    plan = _plan(handle, *grad.shape, x.shape[1], TYPES[x.dtype], alignment)
    if not plan.exists:
        by_cublas(grad, x, into, adds)
        return
    workspace, stream = x.new_empty(_WORKSPACE, dtype=torch.uint8), torch.cuda.current_stream().cuda_stream
    call(
        *("cublasLtMatmul", c_void_p(handle), plan.description),
        *(_FACTORS[1], _address(x), plan.x, _address(grad), plan.grad),
        *(_FACTORS[adds], _address(into), plan.into, _address(into), plan.into),
        *(plan.algorithm, _address(workspace), c_uint64(_WORKSPACE), c_void_p(stream)),
    )


WAYS: dict[str, Callable[..., None]] = {"cublas": by_cublas, "cublaslt": by_cublaslt}


def use_blas(ops: Backend, name: str) -> Backend:
    """Make GEMMs by `cublas` or `cublaslt`, or leave them to `torch`. torch holds its part for the whole process."""
    # Before 2.8, torch lets cuBLASLt add partial sums in 16 bits, so there it makes only our weight gradients.
    wants_lt = name == "cublaslt" and torch.__version__ >= "2.8"
    if wants_lt != ("Cublaslt" in str(torch.backends.cuda.preferred_blas_library())):  # setting it warns
        torch.backends.cuda.preferred_blas_library("cublaslt" if wants_lt else "cublas")
    return replace_ops(ops, linear_weight_grad=WAYS[name]) if name in WAYS else ops
