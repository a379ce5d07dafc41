import importlib.util

import pytest
import torch

from paribus.kernels.dispatch.select import load_backend
from tests.support.ops import Subject

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
INSTRUCTION_SETS = ["avx512bf16", "avx512", "avx2", "portable"]
SUBJECTS = ["reference-fp16", "triton-fp32", "triton-fp16"]
SUBJECTS += [f"cpu-{precision}-{isa}" for precision in ("fp32", "bf16") for isa in INSTRUCTION_SETS]
if torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0):
    SUBJECTS.append("triton-bf16")  # the interpreter's bf16 arithmetic is wrong, so only a GPU can test it


@pytest.fixture(params=SUBJECTS)
def subject(request, monkeypatch):
    name, precision, *isa = request.param.split("-")
    if name == "triton" and not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    if isa:
        from paribus.kernels.cpu import native

        if isa[0] not in native.supported():
            pytest.skip(f"this CPU lacks {isa[0]}")
        monkeypatch.setattr(native, "kernels", native.load(isa[0]))
    device = torch.device("cuda" if name == "triton" and torch.cuda.is_available() else "cpu")
    return Subject(name, load_backend(name, device, DTYPES[precision]), DTYPES[precision], device)
