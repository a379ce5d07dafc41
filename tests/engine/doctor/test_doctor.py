import json
import re
import sys

import pytest
import torch

from paribus.engine.device import hardware
from paribus.engine.doctor import checks, collectives
from paribus.kernels import cpu
from paribus.kernels.check.oracle import CheckCase
from paribus.kernels.contract.mask import BIDIRECTIONAL
from paribus.kernels.triton import runtime
from tests.support import fake_apex
from tests.support.gpus import CUDA, pretend_gpu
from tests.support.nvidia_smi import write_nvidia_smi
from tests.support.runs import paribus

TOPICS = ["card", "stack", "precision", "kernels", "attention", "apex", "collectives", "bandwidth"]
TRIAL = CheckCase(torch.device("cpu"), torch.float32, 32, 2, 64, 100, BIDIRECTIONAL, 0.1, 0.1)


def test_this_machine_is_sound():
    report = json.loads(paribus("doctor", "--json").stdout)
    found = {finding["topic"]: finding["found"] for finding in report["findings"]}
    assert report["ok"]
    assert list(found) == TOPICS
    assert re.search(r"GB/s .* this node only.* takes [1-9][\d,]* ms", found["bandwidth"])
    assert "attention" in found["kernels"]
    assert "is faster" in found["attention"]


def test_a_torch_that_has_left_the_v100_behind(monkeypatch):
    pretend_gpu(monkeypatch, (7, 0), built_for=(75, 80))
    monkeypatch.setattr(checks, "pick_device", lambda _: CUDA)
    monkeypatch.setattr(checks, "all_reduce_speed", lambda *_: None)
    gpu, stack, precision = checks.diagnose()
    assert gpu.found == "8 × Test GPU, sm_70, 16 GiB"
    assert not stack.ok
    assert "make install STACK=v100" in stack.fix
    assert precision.found.startswith("fp16")


@pytest.mark.parametrize(("triton", "ok"), [((3, 1), True), ((3, 4), False)])
def test_a_triton_that_has_left_the_v100_behind(triton, ok, monkeypatch):
    pretend_gpu(monkeypatch, (7, 0))
    monkeypatch.setattr(runtime, "TRITON", triton)
    finding = checks._stack(CUDA)
    assert (finding.ok, "STACK=v100" in (finding.fix or "")) == (ok, not ok)


def test_attention_that_is_wrong_under_one_mask(monkeypatch):
    attention = cpu.attention
    monkeypatch.setattr(cpu, "attention", lambda qkv, heads, mask, *rest: attention(qkv, heads, min(mask, 1), *rest))
    problem, others, choice = checks._kernels(TRIAL)
    assert (problem.ok, others.ok) == (False, True)
    assert "train.attention=sdpa" in problem.fix
    assert "SDPA" in choice.found


def test_an_op_that_bert_lacks_is_checked_too(monkeypatch):
    monkeypatch.setattr(cpu, "rotary", lambda *_: None)
    findings = checks._kernels(TRIAL)
    problem, others = next(findings), next(findings)
    assert (problem.ok, "rotary gives wrong numbers" in problem.found) == (False, True)
    assert others.found.endswith("update, bias_geglu, stream_norm")


def test_a_missing_apex_is_advice_and_no_problem(monkeypatch):
    monkeypatch.setattr(checks, "apex_problem", lambda: "apex is not installed")
    finding = checks._apex(TRIAL)
    assert finding.ok
    assert "github.com/NVIDIA/apex" in finding.fix


@pytest.mark.parametrize(("ours", "advises"), [(0.5, True), (0.95, False)])
def test_a_built_apex_is_checked_and_timed_beside_our_update(ours, advises, monkeypatch):
    for name, module in fake_apex.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(hardware, "kernel_seconds", lambda work, _: work() or (ours if work.func is cpu.update else 1))
    finding = checks._apex(TRIAL)
    assert f"1000.00 ms by apex, and {1000 * ours:.2f} ms by our own" in finding.found
    assert (finding.fix == "For speed, set runtime.optimizer=torch.") == advises
    monkeypatch.setattr(fake_apex.FusedMixedPrecisionLamb, "step", lambda *_, **__: None)
    assert "its LAMB gives wrong numbers" in checks._apex(TRIAL).found


def test_collectives_that_fail_or_hang_are_reported(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "no-such-interface")
    finding, speed = checks._collectives("cpu")
    assert (finding.ok, "no-such-interface" in finding.found, speed) == (False, True, None)
    monkeypatch.setattr(collectives, "TIMEOUT_S", 0.01)
    assert "no answer" in checks._collectives("cpu")[0].found


def test_one_rank_has_no_speed_to_measure():
    assert collectives.all_reduce_speed("cpu", 1) is None


@pytest.mark.parametrize("gpus", [1, 8])
def test_the_ranks_have_gpus_in_exclusive_mode_to_themselves(gpus, monkeypatch):
    pretend_gpu(monkeypatch, (8, 0))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    opened = []
    for name in ("current_device", "get_device_capability", "get_device_name", "get_device_properties"):
        answer = getattr(torch.cuda, name)()
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name, answer=answer: opened.append(name) or answer)

    def all_reduce_speed(device_type, ranks):
        assert (device_type, ranks, opened) == ("cuda", gpus, [])
        return 1e11 if ranks > 1 else None

    monkeypatch.setattr(checks, "all_reduce_speed", all_reduce_speed)
    monkeypatch.setattr(checks, "_kernels", lambda _: [checks.Finding("kernels", ""), checks.Finding("attention", "")])
    monkeypatch.setattr(checks, "_apex", lambda _: checks.Finding("apex", ""))
    assert [finding.topic for finding in checks.diagnose()] == (TOPICS if gpus > 1 else TOPICS[:-1])
    assert opened


@pytest.mark.parametrize(
    ("major", "sum_ms", "bus", "saved", "pays"),
    [(7, 7, 110, 0, False), (7, 55, 14, 3, False), (7, 220, 3.5, 31, True), (9, 55, 14, 44, True)],
)
def test_16_bits_are_advised_where_the_sum_holds_up_the_step(major, sum_ms, bus, saved, pays, monkeypatch):
    pretend_gpu(monkeypatch, (major, 0))
    finding = checks._bandwidth(CUDA, 440e6 / (sum_ms / 1000))
    assert re.match(rf"{bus:.1f} GB/s.* takes {sum_ms} ms.* {saved}% of a step", finding.found)
    assert (finding.ok, "runtime.allreduce_16bit=true" in (finding.fix or "")) == (True, pays)


def test_a_gpu_that_torch_cannot_use(tmp_path, monkeypatch):
    write_nvidia_smi(tmp_path, "Tesla V100", "535.104.05", 7.0)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(checks, "all_reduce_speed", lambda *_: None)
    gpu = next(checks.diagnose())
    assert (gpu.ok, "STACK=v100" in gpu.fix) == (False, True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert checks._gpu(torch.device("cpu")).ok
