import pytest
import torch

from paribus.engine.audit.factors import history_of
from paribus.engine.config.phases import phases_of
from paribus.engine.config.recipe import load_settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.flops import pretraining_flops
from paribus.engine.runs.checkpoint import Checkpoint
from paribus.engine.runs.run import Run
from paribus.engine.runs.sources import open_model
from paribus.engine.train.forking import find_fork, shared_steps
from paribus.engine.train.pretraining import pretrain
from tests.support.runs import column, overrides, run_here, weights

EVERY_STEP = {"runtime__milestones": "[3]", "runtime__validate_every": 1}


@pytest.fixture(scope="module")
def runs(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("phases")
    for name, changes in {"l2r": {"objective": "l2r"}, "mlm": {}, "both": {"earlier_phases": "{l2r: 0.5}"}}.items():
        run_here(corpus, folder / name, **changes, **EVERY_STEP)
    return folder


def test_the_first_phase_is_its_objectives_run_and_the_order_goes_on(runs):
    causal, phased = (Checkpoint.open(runs / name / "checkpoints" / "step-00000003") for name in ("l2r", "both"))
    torch.testing.assert_close(phased.weights(), causal.weights(), rtol=0, atol=0)
    assert column(runs / "both", "validation_loss")[:3] == column(runs / "l2r", "validation_loss")[:3]
    assert column(runs / "both", "tokens") == column(runs / "mlm", "tokens")
    later = [column(runs / name, "targets") for name in ("both", "mlm")]
    assert later[0][-1] - later[0][2] == later[1][-1] - later[1][2]
    assert Run(runs / "both").checkpoints.newest(print).manifest.updates == 6
    assert [open_model(str(path)).objective for path in (phased.path, runs / "both")] == ["l2r", "mlm"]


def test_flops_count_each_phases_attention(runs):
    history = history_of(runs / "both")
    causal, full = (pretraining_flops(history.run.shape, name, history.position) for name in ("l2r", "mlm"))
    assert history.flops == pytest.approx((causal + full) / 2)


@pytest.mark.parametrize("phases", ["{l2r: 0.5}", "{l2r: 10, prefix: 0.2}"])
def test_a_budget_pays_for_all_phases(phases, corpus, tmp_path):
    run_here(corpus, tmp_path, earlier_phases=phases, train__steps=None, train__flops=1.5e9)
    assert history_of(tmp_path).flops == pytest.approx(1.5e9, rel=0.03)


def settings(**changes):
    return load_settings("bert-tiny", overrides(**{"train__steps": 100, "optim__warmup": 5} | changes))


def test_a_phase_is_steps_or_a_share():
    found = phases_of(settings(earlier_phases="{L2R: 0.255, mlm: 10, l2r: 1e1}", objective="mntp"))
    assert found == [("l2r", 0, 26), ("mlm", 26, 36), ("l2r", 36, 46), ("mntp", 46, 100)]


WSD, CAUSAL, FIRST = {"optim__schedule": "wsd"}, {"objective": "l2r"}, {"earlier_phases": "{l2r: 40}"}


@pytest.mark.parametrize(
    ("own", "other", "steps"),
    [
        (FIRST, CAUSAL, 40),
        (CAUSAL, FIRST, 40),
        (FIRST | {"mask__rate": 0.4}, CAUSAL, 40),
        (FIRST | {"mask__rate": 0.4}, FIRST, 40),
        (FIRST, {"earlier_phases": "{l2r: 20}"}, 20),
        (FIRST, {"earlier_phases": "{l2r: 20, l2r: 20, mlm: 5, r2l: 5}"}, 45),
        (FIRST, {}, 0),
        (FIRST, CAUSAL | {"seed": 1}, 0),
        (FIRST, CAUSAL | {"optim__lr": 1}, 0),
        (FIRST, CAUSAL | {"optim__warmup": 6}, 0),
        (FIRST, CAUSAL | {"train__steps": 200}, 5),
        (FIRST, CAUSAL | {"optim__schedule": "cosine"}, 5),
        (FIRST | WSD, CAUSAL | WSD | {"train__steps": 200}, 40),
        (FIRST | WSD, CAUSAL | WSD | {"train__steps": 30}, 27),
        (CAUSAL | {"train__steps": 30, "optim__schedule": "constant"}, FIRST | WSD, 29),
        (FIRST | WSD | {"mask__final_rate": 0.3}, FIRST | WSD | {"mask__final_rate": 0.3, "train__steps": 99}, 40),
    ],
)
def test_two_runs_share_the_steps_that_are_the_same(own, other, steps):
    assert shared_steps(settings(**own), settings(**other)) == steps


def test_a_run_that_goes_on_from_another_equals_one_trained_alone(runs, corpus, tmp_path, capsys):
    own = load_settings("bert-tiny", overrides(earlier_phases="{l2r: 0.5}", **EVERY_STEP))
    pretrain(own, corpus.path, tmp_path, leader=runs / "l2r")
    assert "Going on from step 3 of l2r" in capsys.readouterr().err
    torch.testing.assert_close(weights(tmp_path), weights(runs / "both"), rtol=0, atol=0)
    for key in ("loss", "lr", "targets", "validation_loss"):
        assert column(tmp_path, key) == column(runs / "both", key)
    assert len(column(tmp_path, "checkpoint_s")) == 1
    assert (history_of(tmp_path).flops, Run(tmp_path).settings().objective) == (history_of(runs / "both").flops, "mlm")


@pytest.mark.parametrize("changes", [{"optim__lr": 0.02}, {"earlier_phases": "{l2r: 2}"}])
def test_no_run_goes_on_from_steps_that_are_not_its_own(changes, runs, corpus, tmp_path, capsys):
    own = load_settings("bert-tiny", overrides(**{"earlier_phases": "{l2r: 0.5}"} | changes))
    assert pretrain(own, corpus.path, tmp_path, leader=runs / "l2r") == "finished"
    assert "Going on" not in capsys.readouterr().err


def test_no_run_goes_on_from_steps_on_another_corpus(runs, corpus):
    own = Run(runs / "both").settings()
    assert find_fork(own, corpus.fingerprint, runs / "l2r")
    assert not find_fork(own, "0" * 64, runs / "l2r")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"earlier_phases": "{l2r: 6}"}, "take 6 steps of 6, which leaves none for objective=mlm"),
        ({"earlier_phases": "{l2r: 0.5, r2l: 0.5}"}, "should leave a share of the steps"),
        ({"earlier_phases": "{l2r: 2.5}"}, "whole steps, or a share below 1"),
        ({"earlier_phases": "l2r"}, "a number above 0"),
        ({"earlier_phases": "{electra: 2}"}, "should not combine electra"),
        ({"earlier_phases": "{mlm: 2}", "objective": "electra"}, "trains another model"),
        ({"objective": "{electra: 1, mlm: 1}"}, "should not combine electra"),
        ({"objective": "{mlm: 1, MLM: 2}"}, "name each objective once"),
        ({"objective": "{mlm: 1, l2r: 0}"}, "a number above 0"),
        ({"objective": "{mlm: 1, clm: 1}"}, "should name one of mlm, l2r"),
        ({"objective": "l2r:1"}, "in quotes"),
        ({"objective": "{l2r: 1, r2l: 1}", "mask__rate": 0.3}, "mask.rate has no effect"),
        ({"objective": "electra", "mask__split": "[1,0,0]"}, "mask.split has no effect with objective=electra"),
    ],
)
def test_a_bad_combination_is_refused_before_a_folder_is_made(changes, message, corpus, tmp_path):
    with pytest.raises(UserError, match=message):
        run_here(corpus, tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()
