"""A run's length in tokens or FLOPs."""

import pytest

from paribus.engine.audit.factors import factors_at, history_of
from paribus.engine.audit.verdicts import audit
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.start import finetune_settings
from tests.support.runs import run_here


def test_a_run_reads_the_tokens_that_it_was_given(corpus, tmp_path):
    run_here(corpus, tmp_path, train__steps=None, train__tokens="1e4")
    assert history_of(tmp_path).position.tokens == pytest.approx(1e4, rel=0.05)


def test_objectives_get_equal_flops_and_the_audit_accepts_their_unequal_steps(corpus, tmp_path):
    runs = {"mlm": {"mask__rate": 0.9, "mask__final_rate": 0.1}, "l2r": {}}
    for objective, changes in runs.items():
        run_here(corpus, tmp_path / objective, objective=objective, train__steps=None, train__flops=3e9, **changes)
    masked, causal = (history_of(tmp_path / objective) for objective in runs)
    assert [masked.flops, causal.flops] == pytest.approx([3e9, 3e9], rel=0.03)
    assert masked.position.step > causal.position.step
    found = audit({name: factors_at(tmp_path / name) for name in runs}, ["objective"])
    assert found.confounds == []
    assert "pretrain.train.steps" in [each.factor for each in found.differences]


def test_unequal_steps_without_a_budget_are_still_a_confound(corpus, finished_run, tmp_path):
    run_here(corpus, tmp_path, objective="l2r", train__steps=3)
    found = audit({run.name: factors_at(run) for run in (finished_run, tmp_path)}, ["objective"])
    assert found.confounds == ["pretrain.train.steps", "pretrain.tokens"]


@pytest.mark.parametrize("budget", [{"train__tokens": 10}, {"train__flops": 1e3}, {"train__flops": 1e40}], ids=str)
def test_a_budget_of_no_step_or_of_too_many_is_refused(budget, corpus, tmp_path):
    with pytest.raises(UserError, match=r"makes \S+ steps"):
        run_here(corpus, tmp_path / "run", train__steps=None, **budget)
    assert not (tmp_path / "run").exists()


def test_a_budget_that_an_earlier_phase_uses_up_says_so(corpus, tmp_path):
    with pytest.raises(UserError, match="does not even pay for earlier_phases"):
        run_here(corpus, tmp_path, train__steps=None, train__flops=1e7, earlier_phases="{l2r: 1000}")


def test_fine_tuning_takes_no_budget():
    with pytest.raises(UserError, match="are for pre-training"):
        finetune_settings(["train.flops=1e12"])
