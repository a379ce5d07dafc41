import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch

from paribus.engine.config.settings import OptimSettings, Settings, updated
from paribus.engine.core.exceptions import UserError
from paribus.engine.runs.run import Run
from paribus.engine.train import job, loss_scale
from paribus.engine.train.optim import optimizer as picking
from paribus.engine.train.optim.nvidia import apex_problem
from paribus.engine.train.optim.optimizer import Optimizer, pick_library
from paribus.kernels import cpu
from tests.support import fake_apex
from tests.support.models import CPU, SHAPE, backward, make_model, random_batch, rough_weights
from tests.support.runs import column, lines, run_here

CUDA = torch.device("cuda")
names = pytest.mark.parametrize("name", ["adamw", "lamb"])


@pytest.fixture
def install(monkeypatch):
    def install(modules):
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)

    return install


def updated_weights(library, settings, loss_scale, backend="cpu"):
    """After four updates, and one that is skipped."""
    torch.manual_seed(0)
    model = make_model("mlm", backend)
    optimizer, grads = Optimizer(model.compute, settings, library), model.compute.flat.grads
    for size in (1e-4, 0.05, torch.inf, 3e-3, 2e-4):
        for parameter in model.parameters():
            parameter.grad.copy_(size * loss_scale * torch.randn(parameter.shape))
        norm = grads.norm() / loss_scale
        optimizer.update(0.1, grads.new_tensor(1 / loss_scale), norm, norm.isfinite())
    assert optimizer.updates == 4
    return model.state_dict()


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
    torch.testing.assert_close(*(updated_weights(library, settings, 4096.0, "triton") for library in ("apex", "torch")))


def test_lamb_moves_each_matrix_by_the_rate_times_its_norm():
    model = make_model("mlm")
    optimizer, before = Optimizer(model.compute, OptimSettings(name="lamb")), rough_weights()
    backward(model, random_batch("mlm"))
    optimizer.update(0.01, torch.tensor(1.0), torch.tensor(1.0), torch.tensor(True))
    moved = [
        ((x - before[name]).norm() / before[name].norm()).item() for name, x in model.state_dict().items() if x.ndim > 1
    ]
    assert moved == pytest.approx([0.01] * 12, rel=1e-4)


@names
@pytest.mark.parametrize("wanted", ["auto", "apex"])
def test_apex_is_checked_before_it_is_trusted(name, wanted, install, monkeypatch, capsys):
    install(fake_apex.modules())
    monkeypatch.setattr(picking, "pick_library", lambda *_: "apex")
    settings = updated(Settings(), {"optim.name": name, "runtime.optimizer": wanted, "train.precision": "bf16"})
    pick = partial(picking.pick_optimizer, cpu, SHAPE, settings, CPU)
    assert pick() == "apex"
    monkeypatch.setattr(fake_apex._Fused, "_ask", lambda _, scaler: scaler._get_scale_async())  # it never skips
    with pytest.raises(UserError, match="wrong numbers") if wanted == "apex" else nullcontext():
        assert (pick(), "without apex" in capsys.readouterr().err) == ("torch", True)


@names
def test_a_run_changes_library_at_every_step_and_skips_overflow(name, corpus, tmp_path, install, monkeypatch):
    install(fake_apex.modules())
    monkeypatch.setattr(loss_scale, "INITIAL", 2.0**23)
    options = {"optim__name": name, "train__precision": "fp16", "train__steps": 10}
    run_here(corpus, tmp_path / "torch", **options)
    for library in ["apex", "torch"] * 5:
        for module in (job, picking):
            monkeypatch.setattr(module, "pick_library", lambda *_, library=library: library)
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
