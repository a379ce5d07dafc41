"""The choice of attention, with the C++ kernels standing in for a GPU's."""

import errno
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import torch

from paribus.engine.config.settings import Settings, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.device import startup
from paribus.engine.device.startup import Findings, choose_attention
from paribus.engine.device.world import World
from paribus.engine.model.shape import Shape
from paribus.engine.runs.run import Run
from paribus.engine.train.job import settle
from paribus.engine.train.plan import Plan
from paribus.kernels import cpu
from paribus.kernels.check.oracle import OPS
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.unavailable import BackendUnavailable
from paribus.kernels.dispatch import sdpa
from paribus.kernels.triton import runtime
from paribus.kernels.triton.launcher import Launcher
from tests.support.gpus import CUDA, pretend_gpu
from tests.support.runs import run_here

SOUND, SLOW = Findings(), Findings(slow_attention="there are no tensor cores")
WRONG = Findings(faults={"attention": "gives wrong numbers"})


@dataclass
class Ranks:
    findings: list

    def gather(self, _):
        return self.findings


def choose(findings, wanted):
    said = []
    return choose_attention(findings[0], wanted, Ranks(findings), said.append), "".join(said)


def scaled(backward, factor):
    return lambda *arguments: ((grads := backward(*arguments))[0] * factor, grads[1])


@pytest.fixture
def checking_on_cpu(monkeypatch):
    def examine(ops, shape, settings, device):
        return startup.examine_kernels(ops, startup.trial_for(shape, settings, device), settings.train.attention)

    monkeypatch.setattr(startup, "examine", examine)


def variants_of(work):
    """Each launch's kernel, constants, and types of arguments. Those of the update and the loss ignore the shape."""
    from paribus.bench.compile.offline import listed_launches

    found = set()

    def note(name, arguments):
        if name.endswith("_kernel") and not name.startswith(("update", "trust", "cross_entropy")):
            kinds = (x if key.isupper() else getattr(x, "dtype", type(x)) for key, x in arguments.items())
            found.add((name, *kinds))

    with listed_launches(80, note):
        work()
    return found


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"norm": "pre", "position": "rotary", "mlp": "geglu", "bias": False, "window": 4, "segments": 0},
        {"position": "rotary", "window": 4, "global_every": 1},
        {"mlp": "geglu", "segments": 0},
    ],
    ids=["bert", "modernbert", "rotary-and-no-local-layer", "gated"],
)
def test_the_check_launches_what_a_run_does_and_nothing_else_in_triton(switches, monkeypatch):
    from paribus.bench.compile.meta_step import run_step
    from paribus.bench.compile.request import Request
    from paribus.kernels import triton as ops

    def step(rate):
        return variants_of(lambda: run_step(Request(80, "fp16", 32, 2, 100, rate), "mlm", [40, 9], **switches))

    validation = {each for each in step(0.0) if not each[0].endswith(("backward_kernel", "grad_kernel"))}
    trial = startup.trial_for(Shape(100, 2, 32, 2, 128, **switches), Settings(), torch.device("cpu"))
    trial = replace(trial, dtype=torch.float16)
    monkeypatch.setattr(startup, "check_op", lambda op, *_: OPS[op](ops, trial, Samples(trial.dtype, "cpu")) and None)
    assert variants_of(lambda: startup.examine_kernels(ops, trial, "auto")) == step(0.1) | validation


def test_sound_kernels_are_taken_in_silence():
    assert choose([SOUND, SOUND], "auto") == ("fused", "")
    assert choose([SOUND, SOUND], "sdpa") == ("sdpa", "")


@pytest.mark.parametrize(("bad", "reason"), [(SLOW, "no tensor cores"), (WRONG, "wrong numbers")])
def test_one_ranks_trouble_moves_all_to_sdpa(bad, reason):
    choice, said = choose([SOUND, SOUND, bad], "auto")
    assert choice == "sdpa"
    assert "rank 2" in said
    assert reason in said


def test_fused_by_name_may_be_slow_but_not_wrong():
    assert choose([SLOW], "fused") == ("fused", "Attention will be slow: on rank 0 there are no tensor cores.")
    with pytest.raises(UserError, match=r"rank 1.*train\.attention=sdpa"):
        choose([SOUND, WRONG], "fused")


@pytest.mark.parametrize(
    ("triton", "capability", "slow"), [((3, 1), (7, 0), False), ((3, 7), (7, 0), True), ((3, 7), (8, 0), False)]
)
def test_tensor_cores_depend_on_triton_and_gpu(triton, capability, slow, monkeypatch):
    pretend_gpu(monkeypatch, capability)
    monkeypatch.setattr(runtime, "TRITON", triton)
    assert bool(startup.missing_tensor_cores(CUDA, torch.float16)) == slow
    assert startup.missing_tensor_cores(CUDA, torch.float32) is None


@pytest.mark.parametrize("trouble", ["slow", "wrong", "no compile"])
def test_a_run_falls_back_says_why_and_keeps_its_choice(
    trouble, checking_on_cpu, corpus, tmp_path, monkeypatch, capsys
):
    backward = cpu.attention_backward
    with monkeypatch.context() as patch:
        if trouble == "slow":
            patch.setattr(startup, "missing_tensor_cores", lambda *_: "it is slow")
            patch.setattr(cpu, "attention", lambda *_: pytest.fail("this Triton might abort the process"))
        else:
            patch.setattr(cpu, "attention_backward", scaled(backward, 1.01) if trouble == "wrong" else lambda *_: 1 / 0)
        run_here(corpus, tmp_path, runtime__time_limit=1e-9)
    assert {"slow": "it is slow", "wrong": "wrong numbers", "no compile": "cannot compile"}[
        trouble
    ] in capsys.readouterr().err
    assert run_here(corpus, tmp_path) == "finished"
    assert Run(tmp_path).record().settings.train.attention == "sdpa"


def test_a_fused_run_does_not_resume_on_wrong_kernels(checking_on_cpu, corpus, tmp_path, monkeypatch):
    run_here(corpus, tmp_path, runtime__time_limit=1e-9)
    backward = cpu.attention_backward
    monkeypatch.setattr(cpu, "attention_backward", scaled(backward, -1))
    with pytest.raises(UserError, match="attention kernel gives wrong numbers"):
        run_here(corpus, tmp_path)


def test_any_other_wrong_kernel_stops_the_run_before_it_starts(checking_on_cpu, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "bias_gelu", lambda x, bias: (torch.relu(x + bias), (x, bias)))
    with pytest.raises(UserError, match=r"bias_gelu kernel gives wrong numbers.*runtime\.backend=reference"):
        run_here(corpus, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_sdpa_is_checked_too(checking_on_cpu, corpus, tmp_path, monkeypatch):
    backward = sdpa.attention_backward
    monkeypatch.setattr(sdpa, "attention_backward", scaled(backward, -1))
    with pytest.raises(UserError, match="SDPA kernel gives wrong numbers"):
        run_here(corpus, tmp_path, train__attention="sdpa")


def test_a_stale_file_handle_decides_nothing(checking_on_cpu, corpus, tmp_path, monkeypatch):
    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    with monkeypatch.context() as patch:
        patch.setattr(cpu, "attention", stale)
        with pytest.raises(BackendUnavailable, match="Stale file handle"):
            run_here(corpus, tmp_path)
    run_here(corpus, tmp_path)
    assert Run(tmp_path).record().settings.train.attention == "fused"


@pytest.mark.parametrize("cure", [True, False])
def test_a_fault_of_our_launcher_falls_back_to_tritons(cure, monkeypatch, capsys):
    monkeypatch.setattr(Launcher, "is_direct", True)
    monkeypatch.setattr(startup, "examine_kernels", lambda *_: SOUND if cure and not Launcher.is_direct else WRONG)
    assert startup.examine_launches(None, None, "auto") == (SOUND if cure else WRONG)
    assert (Launcher.is_direct, "Triton's own launcher" in capsys.readouterr().err) == (not cure, cure)


def test_the_check_runs_without_tf32_as_training_does(monkeypatch):
    pretend_gpu(monkeypatch, (8, 0))
    matmul, seen = SimpleNamespace(allow_tf32=True), []
    monkeypatch.setattr(torch.backends.cuda, "matmul", matmul)
    monkeypatch.setattr(startup, "examine", lambda *_: seen.append(matmul.allow_tf32) or SOUND)
    settings = updated(Settings(), {"runtime.backend": "reference", "runtime.optimizer": "torch"})
    settle(Plan(settings, Shape(100)), World(CUDA))
    assert seen == [False]
