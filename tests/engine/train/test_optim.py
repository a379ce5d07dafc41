import sys

import pytest
import torch

from paribus.engine import job
from paribus.engine.config import OptimSettings
from paribus.engine.errors import UserError
from paribus.engine.train import loss_scale
from paribus.engine.train.optim.nvidia import apex_problem
from paribus.engine.train.optim.optimizer import Optimizer, pick_library
from paribus.engine.train.run import Run
from tests.support import fake_apex
from tests.support.runs import column, lines, run_here

CUDA = torch.device("cuda")
names = pytest.mark.parametrize("name", ["adamw", "lamb"])


@pytest.fixture
def install(monkeypatch):
    def install(modules):
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)

    return install


def updated_weights(library, settings, loss_scale, device="cpu"):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(7, 33), torch.nn.LayerNorm(33)).to(device)
    optimizer = Optimizer(module, settings, library)
    for size in (0.01, 5.0, 0.3, 0.02):
        grads = [size * torch.randn(parameter.shape) for parameter in module.parameters()]
        for parameter, grad in zip(module.parameters(), grads, strict=True):
            parameter.grad = (grad * loss_scale).to(device)
        optimizer.update(0.1, loss_scale, torch.cat([grad.flatten() for grad in grads]).norm().item())
    return module.state_dict()


@names
@pytest.mark.parametrize("clip", [0, 0.5, 3])
def test_apex_and_torch_agree_whatever_the_loss_scale(name, clip, install):
    install(fake_apex.modules())
    settings = OptimSettings(name=name, clip=clip, weight_decay=0.1)
    expected = updated_weights("torch", settings, 1.0)
    for library in ("torch", "apex"):
        torch.testing.assert_close(updated_weights(library, settings, 4096.0), expected)


@names
@pytest.mark.gpu
def test_nvidias_own_apex_agrees(name):
    if problem := apex_problem():
        pytest.skip(problem)
    settings = OptimSettings(name=name, clip=3)
    torch.testing.assert_close(*(updated_weights(library, settings, 4096.0, CUDA) for library in ("apex", "torch")))


def test_lamb_moves_a_matrix_by_the_rate_times_its_norm():
    module = torch.nn.Linear(20, 30, bias=False)
    before, module.weight.grad = module.weight.detach().clone(), torch.randn(30, 20)
    Optimizer(module, OptimSettings(name="lamb")).update(0.01, 1.0, module.weight.grad.norm().item())
    assert (module.weight - before).norm().item() == pytest.approx(0.01 * before.norm().item(), rel=1e-4)


@names
def test_a_run_changes_library_at_every_step_and_skips_overflow(name, corpus, tmp_path, install, monkeypatch):
    install(fake_apex.modules())
    monkeypatch.setattr(loss_scale, "INITIAL", 2.0**23)
    options = {"optim__name": name, "train__precision": "fp16", "train__steps": 10}
    run_here(corpus, tmp_path / "torch", **options)
    for library in ["apex", "torch"] * 5:
        monkeypatch.setattr(job, "pick_library", lambda *_, library=library: library)
        run_here(corpus, tmp_path / "mixed", runtime__time_limit=1e-9, **options)

    assert [launch.runtime.optimizer for launch in Run(tmp_path / "mixed").record().launches[:2]] == ["apex", "torch"]
    assert 0 < len(lines(tmp_path / "mixed", "skipped")) < 6
    assert column(tmp_path / "mixed", "loss") == pytest.approx(column(tmp_path / "torch", "loss"), rel=1e-4)


def test_built_apex_is_chosen_on_a_gpu_only(install):
    install(fake_apex.modules())
    assert pick_library("auto", CUDA) == "apex"
    assert pick_library("torch", CUDA) == pick_library("auto", torch.device("cpu")) == "torch"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (None, "not installed"),
        ("unbuilt", "without its CUDA extension"),
        ("def includeme(config): pass", "unrelated package"),
        ("from pyramid_is_absent.session import Factory", "cannot be imported"),
        ("raise AttributeError('torch has no library.custom_op')", "cannot be imported"),
    ],
)
def test_an_unusable_apex_falls_back_unless_it_was_asked_for(source, problem, install, tmp_path, monkeypatch):
    install(fake_apex.modules(built=False) if source == "unbuilt" else {"apex": None})
    if source not in (None, "unbuilt"):
        (tmp_path / "apex.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        del sys.modules["apex"]
    assert pick_library("auto", CUDA) == "torch"
    with pytest.raises(UserError, match=problem):
        pick_library("apex", CUDA)
