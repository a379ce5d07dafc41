import pytest
import torch

from paribus.kernels.contract.unavailable import BackendUnavailable

runtime = pytest.importorskip("paribus.kernels.triton.runtime")

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize(
    ("release", "gpus"),
    [((3, 1), [70, 75, 80, 90]), ((3, 2), [75, 80, 90]), ((3, 3), [80, 90]), ((3, 9), [80, 90])],
)
def test_tensor_cores_depend_on_the_release(monkeypatch, release, gpus):
    monkeypatch.setattr(runtime, "TRITON", release)
    assert [arch for arch in (61, 70, 75, 80, 90) if runtime.has_tensor_cores(divmod(arch, 10))] == gpus


def test_a_cpu_needs_the_interpreter(monkeypatch):
    monkeypatch.setattr(runtime, "INTERPRETED", False)
    with pytest.raises(BackendUnavailable, match="TRITON_INTERPRET=1"):
        runtime.require(CPU, torch.float32)


@pytest.mark.parametrize(("dtype", "message"), [(torch.bfloat16, "bf16 wrongly"), (torch.float64, "no torch.float64")])
def test_the_interpreter_refuses_what_it_cannot_compute(monkeypatch, dtype, message):
    monkeypatch.setattr(runtime, "INTERPRETED", True)
    with pytest.raises(BackendUnavailable, match=message):
        runtime.require(CPU, dtype)


@pytest.mark.parametrize(
    ("release", "good", "bad", "fix"),
    [((3, 1), "1.26.4", "2.0.0", "numpy<2.0"), ((3, 6), "2.3.5", "2.4.0", "numpy<2.4")],
)
def test_old_interpreters_need_an_old_numpy(monkeypatch, release, good, bad, fix):
    monkeypatch.setattr(runtime, "INTERPRETED", True)
    monkeypatch.setattr(runtime, "TRITON", release)
    monkeypatch.setattr("numpy.__version__", good)
    runtime.require(CPU, torch.float16)
    monkeypatch.setattr("numpy.__version__", bad)
    with pytest.raises(BackendUnavailable, match=fix):
        runtime.require(CPU, torch.float16)


@pytest.mark.parametrize(
    ("dtype", "good", "bad", "fix"),
    [(torch.bfloat16, (8, 0), (7, 5), "precision=fp16"), (torch.float16, (7, 0), (6, 1), "backend=reference")],
)
def test_a_gpu_is_judged_by_its_capability(monkeypatch, dtype, good, bad, fix):
    monkeypatch.setattr(runtime, "INTERPRETED", False)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: good)
    runtime.require(CUDA, dtype)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: bad)
    with pytest.raises(BackendUnavailable, match=fix):
        runtime.require(CUDA, dtype)
