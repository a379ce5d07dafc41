import errno
import subprocess
from dataclasses import replace
from unittest import mock

import pytest
import torch

from paribus.kernels import cpu, reference
from paribus.kernels.check import oracle
from paribus.kernels.check.oracle import OPS, CheckCase, check_op, tensors_in
from paribus.kernels.contract.backend import OP_NAMES, Sums
from paribus.kernels.contract.mask import NAMED_MASKS, REVERSE
from paribus.kernels.contract.unavailable import BackendUnavailable

WRITES = {"linear_weight_grad": 2, "add_sums": 1, "update": 0, "rotary": 0}  # the argument that takes the result


def trial(dtype, device="cpu"):
    return CheckCase(torch.device(device), dtype, 32, 2, 48, 100, REVERSE, 0.1, 0.1)


def test_sound_kernels_pass_with_room_to_spare(subject, monkeypatch):
    monkeypatch.setitem(oracle.TOLERANCE, subject.dtype, oracle.TOLERANCE[subject.dtype] / 4)
    assert [check_op(op, subject.ops, trial(subject.dtype, subject.device)) for op in OPS] == [None] * len(OPS)


@pytest.mark.parametrize("name", OP_NAMES)
@pytest.mark.parametrize("wrong", [100.0, torch.nan])
def test_one_wrong_element_in_any_op_is_found(name, wrong, monkeypatch):
    op = getattr(cpu, name)

    def faulty(*arguments):
        results = op(*arguments)
        written = arguments[WRITES[name]] if name in WRITES else results
        (written.rows if isinstance(written, Sums) else next(tensors_in(written))).view(-1)[-1] += wrong
        return results

    monkeypatch.setattr(cpu, name, faulty)
    faults = [fault for op in OPS if (fault := check_op(op, cpu, trial(torch.bfloat16)))]
    assert len(faults) == 1
    assert faults[0].startswith("gives wrong numbers")


@pytest.mark.parametrize("mask", NAMED_MASKS.values(), ids=NAMED_MASKS)
def test_a_small_fault_in_a_long_sequence_is_found_in_bf16(mask, monkeypatch):
    backward = cpu.attention_backward
    factors = torch.cat([torch.ones(oracle.ROWS - 200, 1), torch.full((200, 1), 1.05)])
    monkeypatch.setattr(cpu, "attention_backward", lambda *a: ((got := backward(*a))[0] * factors, got[1]))
    assert "wrong numbers" in check_op("attention", cpu, replace(trial(torch.bfloat16), mask=mask))


@pytest.mark.parametrize("window", [8, 4096])
def test_attention_that_ignores_its_window_is_found_if_the_model_has_one(window, monkeypatch):
    attention, bert = cpu.attention, trial(torch.float32)
    assert check_op("attention", cpu, replace(bert, window=window)) is None
    monkeypatch.setattr(cpu, "attention", lambda qkv, heads, _, *rest: attention(qkv, heads, REVERSE, *rest))
    assert check_op("attention", cpu, bert) is None
    assert "wrong numbers" in check_op("attention", cpu, replace(bert, window=window))


def test_sound_kernels_pass_for_a_model_with_every_switch():
    switched = replace(trial(torch.bfloat16), tables=(False, False), further_ops=oracle.FURTHER_OPS)
    assert [check_op(op, cpu, switched) for op in OPS] == [None] * len(OPS)


def failing(monkeypatch, *errors):
    """Attention raises these, and then works."""
    attention, left = cpu.attention, list(errors)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)

    def flaky(*arguments):
        if left:
            raise left.pop(0)
        return attention(*arguments)

    monkeypatch.setattr(cpu, "attention", flaky)


@pytest.mark.parametrize("prefix", ["CUDA error", "Triton Error [CUDA]"])
def test_a_fault_that_kills_the_device_names_the_way_around(prefix, monkeypatch):
    failing(monkeypatch, RuntimeError(f"{prefix}: an illegal memory access was encountered"))
    monkeypatch.setattr(torch.cuda, "synchronize", mock.Mock(side_effect=RuntimeError("CUDA error")))
    with pytest.raises(BackendUnavailable, match=r"illegal memory access.*train\.attention=sdpa"):
        check_op("attention", cpu, trial(torch.float32))


@pytest.mark.parametrize(("name", "setting"), [("", "runtime.backend=reference"), ("apex", "runtime.optimizer=torch")])
def test_the_way_around_a_deadly_update_depends_on_whose_it_is(name, setting, monkeypatch):
    for owner, function in ((cpu, "update"), (torch.cuda, "synchronize")):
        monkeypatch.setattr(owner, function, mock.Mock(side_effect=RuntimeError("CUDA error")))
    with pytest.raises(BackendUnavailable, match=f"Set {setting}"):
        check_op("update", cpu, trial(torch.float32), name)


@pytest.mark.parametrize(
    "message", ["CUDA error: CUBLAS_STATUS_NOT_SUPPORTED", "Triton Error [CUDA]: invalid argument"]
)
def test_one_that_leaves_the_device_usable_rules_out_the_kernel_alone(message, monkeypatch):
    failing(monkeypatch, *[RuntimeError(message)] * 9)
    assert message in check_op("attention", cpu, trial(torch.float32))


def caused_by(cause):
    error = RuntimeError("at 3:4 of the kernel")
    error.__cause__ = cause
    return error


STALE = OSError(errno.ESTALE, "Stale file handle")


@pytest.mark.parametrize("error", [STALE, ValueError("Expecting value: line 1 column 1")], ids=repr)
def test_an_error_that_passes_leaves_no_trace(error, monkeypatch):
    failing(monkeypatch, error)
    assert check_op("attention", cpu, trial(torch.float32)) is None


@pytest.mark.parametrize(
    "error",
    [
        STALE,
        caused_by(STALE),
        ImportError("__triton_launcher.so: cannot open shared object file"),
        RuntimeError("Failed to find C compiler. Please specify via CC environment variable."),
        subprocess.CalledProcessError(1, "gcc"),
        torch.OutOfMemoryError("CUDA out of memory"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
    ],
    ids=repr,
)
def test_a_fault_of_the_machine_is_no_verdict_on_a_kernel(error, monkeypatch):
    failing(monkeypatch, *[error] * 9)
    with pytest.raises(BackendUnavailable, match="could not be tried"):
        check_op("attention", cpu, trial(torch.float32))


def test_the_reference_never_runs_on_the_gpu(monkeypatch):
    """There torch may hand it to Triton, which is what is being checked."""
    devices = set()
    monkeypatch.setitem(OPS, "any", lambda ops, _, make: devices.add((ops, str(make.device))) or torch.ones(3))
    assert check_op("any", cpu, trial(torch.float32, "cuda")) is None
    assert devices == {(cpu, "cuda"), (reference, "cpu")}
