from types import SimpleNamespace

import pytest
import torch

from paribus.engine.core.exceptions import UserError
from paribus.engine.device import hardware
from paribus.engine.device.world import pick_device
from tests.support.gpus import CUDA, pretend_gpu


@pytest.mark.parametrize(
    ("capability", "precision"),
    [((6, 0), "fp32"), ((7, 0), "fp16"), ((7, 5), "fp16"), ((8, 0), "bf16"), ((9, 0), "bf16")],
)
def test_precision_goes_by_capability(capability, precision, monkeypatch):
    pretend_gpu(monkeypatch, capability)
    assert hardware.best_precision(CUDA) == precision


@pytest.mark.parametrize(("flags", "precision"), [("avx2 avx512_bf16 sse", "bf16"), ("avx2 avx512f", "fp32")])
def test_a_cpu_gets_bf16_only_in_hardware(flags, precision, monkeypatch):
    monkeypatch.setattr(hardware, "_cpu_info", lambda: f"flags : {flags}")
    assert hardware.best_precision(torch.device("cpu")) == precision


def test_bf16_on_a_v100_is_refused(monkeypatch):
    pretend_gpu(monkeypatch, (7, 0))
    with pytest.raises(UserError, match="has no bf16"):
        hardware.compute_dtype("bf16", CUDA)


def test_a_torch_without_code_for_the_gpu_is_refused(monkeypatch):
    pretend_gpu(monkeypatch, (7, 0), built_for=(75, 80, 120))
    with pytest.raises(UserError, match="STACK=v100"):
        hardware.compute_dtype("auto", CUDA)


def test_missing_gpus_are_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="sees no GPU"):
        pick_device("cuda")
    pretend_gpu(monkeypatch, (7, 0))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for name, value in {"LOCAL_RANK": "0", "WORLD_SIZE": "9", "LOCAL_WORLD_SIZE": "9"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match="9 ranks on a node with 8 GPUs"):
        pick_device("auto")


def test_a_kernel_is_timed_by_the_gpus_clock_over_a_long_sample_that_is_queued_ahead(monkeypatch):
    """A launch takes the host 100 µs, and the GPU 7."""
    log = []

    class Event:
        def __init__(self, *_):
            self.at, self.synchronize = log.count("work"), lambda: None

        def elapsed_time(self, end):
            return 0.007 * (end.at - self.at)

    monkeypatch.setattr(hardware, "seconds", lambda *_: 100e-6)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "_sleep", log.append)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(record_event=lambda event: event))
    assert hardware.kernel_seconds(lambda: log.append("work"), CUDA) == pytest.approx(7e-6)
    _, cycles, *sample = log
    assert cycles / 2e9 >= len(sample) * 100e-6 >= 0.02
