from dataclasses import replace

import pytest
import torch

from paribus.kernels import check, cpu
from paribus.kernels.backend import Backend, Mask
from paribus.kernels.check import OPS, Trial, check_op, tensors_in
from paribus.kernels.errors import BackendUnavailable

FUSED = [name for name in vars(Backend) if not name.startswith("_") and name != "gradient_norm"]


def trial(dtype, device="cpu"):
    return Trial(torch.device(device), dtype, 32, 2, 48, 100, Mask.REVERSE, 0.1, 0.1)


def test_sound_kernels_pass_with_room_to_spare(subject, monkeypatch):
    monkeypatch.setitem(check.TOLERANCE, subject.dtype, check.TOLERANCE[subject.dtype] / 4)
    assert [check_op(op, subject.ops, trial(subject.dtype, subject.device)) for op in OPS] == [None] * len(OPS)


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("wrong", [100.0, torch.nan])
def test_one_wrong_element_in_any_op_is_found(name, wrong, monkeypatch):
    op = getattr(cpu, name)

    def faulty(*arguments):
        results = op(*arguments)
        next(tensors_in(results)).view(-1)[-1] += wrong
        return results

    monkeypatch.setattr(cpu, name, faulty)
    faults = [fault for op in OPS if (fault := check_op(op, cpu, trial(torch.bfloat16)))]
    assert len(faults) == 1
    assert faults[0].startswith("gives wrong numbers")


@pytest.mark.parametrize("mask", list(Mask))
def test_a_small_fault_in_a_long_sequence_is_found_in_bf16(mask, monkeypatch):
    backward = cpu.attention_backward
    factors = torch.cat([torch.ones(check.ROWS - 200, 1), torch.full((200, 1), 1.05)])
    monkeypatch.setattr(cpu, "attention_backward", lambda *arguments: backward(*arguments) * factors)
    assert "wrong numbers" in check_op("attention", cpu, replace(trial(torch.bfloat16), mask=mask))


def test_a_fault_that_kills_the_device_names_the_way_around(monkeypatch):
    def crash(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(cpu, "attention", crash)
    with pytest.raises(BackendUnavailable, match=r"illegal memory access.*train\.attention=sdpa"):
        check_op("attention", cpu, trial(torch.float32))
