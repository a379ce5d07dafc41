"""Our calls of cuBLAS, against a library in C that has NVIDIA's signatures and multiplies on the CPU."""

import ctypes
import importlib.util
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from paribus.kernels import reference
from paribus.kernels.contract.backend import replace_ops
from paribus.kernels.triton import cublas
from tests.kernels.test_linear import gemms
from tests.support.ops import Subject

HANDLE, STREAM = 2**40 + 1, 2**41 + 3  # they need all 64 bits


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """With the V100 stack's torch come NVIDIA's headers, and then the compiler holds the stand-in to those."""
    site, path = Path(torch.__file__).parents[1], tmp_path_factory.mktemp("cublas") / "stand_in.so"
    triton = Path(importlib.util.find_spec("triton").origin).parent
    headers = [site / "nvidia/cublas/include", site / "nvidia/cuda_runtime/include", triton / "backends/nvidia/include"]
    options = (
        ["-DHAS_HEADERS", *(f"-I{each}" for each in headers)]
        if torch.__version__ < "2.6" and headers[0].is_dir()
        else []
    )
    source = Path(__file__).with_name("stand_in_cublas.cpp")
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", *options, source, "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture
def library(built, monkeypatch):
    monkeypatch.setattr(cublas, "_library", lambda: built)
    monkeypatch.setattr(torch.cuda, "current_blas_handle", lambda: HANDLE)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=STREAM))
    yield built
    cublas._plan.cache_clear()
    assert ctypes.c_int.in_dll(built, "alive").value == 0  # every descriptor was destroyed


@pytest.mark.parametrize("way", cublas.WAYS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])
@pytest.mark.parametrize("adding", [False, True])
@pytest.mark.parametrize("rows", [37, 1], ids=["37 rows", "a shape that cuBLASLt has no algorithm for"])
def test_weight_gradients_match_the_reference(library, way, dtype, adding, rows):
    calls = ctypes.c_int.in_dll(library, "lt_products")
    calls.value, ops = 0, replace_ops(reference, linear_weight_grad=cublas.WAYS[way])
    Subject(way, ops, dtype, torch.device("cpu")).check(gemms(rows, 24, 10, adding))
    assert calls.value == (way == "cublaslt" and rows > 1)


def test_a_status_is_an_error(library, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_blas_handle", lambda: 0)
    with pytest.raises(RuntimeError, match="cublasGemmEx failed with cuBLAS status 1"):
        cublas.by_cublas(*torch.ones(2, 2, 2).half(), torch.ones(2, 2), False)


def test_a_cuda_build_of_torch_has_every_function_that_the_stand_in_has():
    names = re.findall(
        r"^cublasStatus_t (cublas\w+)", Path(__file__).with_name("stand_in_cublas.cpp").read_text(), re.M
    )
    assert len(names) == 11
    if not torch.version.cuda:
        pytest.skip("this machine lacks a CUDA build of torch")
    assert [name for name in names if not hasattr(cublas._library(), name)] == []
