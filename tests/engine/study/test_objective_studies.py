"""Studies of mixtures, phases and plug-ins."""

import pytest
import torch

from paribus.engine.audit.factors import history_of
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.world import World, pick_device
from paribus.engine.study import scheduler
from paribus.engine.study.estimate import Estimator
from paribus.engine.study.study_folder import Choices
from paribus.engine.train.step import Trainer
from tests.support.faults import forked
from tests.support.runs import ROOT, TINY, column, weights
from tests.support.studies import sheet, write_study

CAUSAL_FIRST = {
    "L2R": {"objective": "l2r"},
    "Early": {"earlier_phases": {"l2r": 2}},
    "Late": {"earlier_phases": {"l2r": 4}},
}


def test_the_example_compares_every_kind_of_objective_at_equal_flops(studies, tmp_path):
    settings = [f"{key}={value}" for key, value in TINY.items() if key != "train.steps"]
    settings += ["train.flops=8e8", "finetune.seed=1", "finetune.train.seq_len=32", "finetune.train.epochs=1"]
    files = ROOT / "examples" / "objectives.yaml", "--plugin", ROOT / "examples" / "rare.py"
    printed = forked("study", *files, "--out", tmp_path, *studies.arguments, "--tasks", "rte", *settings).output

    spent = {row["system"]: float(row["pretraining_flops"]) for row in sheet(tmp_path, "compute")}
    assert len(spent) == 10
    assert spent == pytest.approx(dict.fromkeys(spent, 8e8), rel=0.07)
    report = (tmp_path / "report" / "report.md").read_text(encoding="utf-8")
    assert "All else is equal" in report
    assert "Not all else" not in report
    assert printed.count("Going on from step") == 1
    assert len({history_of(path).run.initial_weights_hash for path in (tmp_path / "units").glob("pretrain-*")}) == 1


def test_a_shared_phase_is_trained_once_and_changes_no_model_or_name(studies, tmp_path, monkeypatch):
    taken, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *arguments: taken.append(None) or step(*arguments))
    file = write_study(tmp_path, systems=CAUSAL_FIRST, tasks="none")
    studies.run(file, tmp_path / "shared")
    assert len(taken) == 6 + 4 + 2

    study = studies.plan(file, tmp_path / "shared")
    estimator = Estimator(study, World(pick_device("cpu")))
    for system, model, skipped in zip(CAUSAL_FIRST, study.models, (0, 2, 4), strict=True):
        alone = write_study(tmp_path / system, systems={system: CAUSAL_FIRST[system]}, tasks="none")
        studies.run(alone, tmp_path / "alone")
        torch.testing.assert_close(
            weights(model.path), weights(tmp_path / "alone/units" / model.path.name), rtol=0, atol=0
        )
        tokens = [0, *column(model.path, "tokens")]
        assert estimator.cost(model).tokens == tokens[-1] - tokens[skipped]


def test_a_job_waits_for_a_shared_phase_only_while_another_is_training_it(studies, tmp_path):
    study = studies.plan(write_study(tmp_path, systems=CAUSAL_FIRST, tasks="none"), tmp_path / "out")
    leader, follower, _ = study.models
    study.folder.claim()

    def attempt():
        return scheduler._run(study, follower, Choices(precision="fp32", attention="fused"), False, lambda: False)

    with study.folder.lock(leader.path.name):
        assert attempt() == "running"
    assert attempt() == "finished"


def test_mixtures_and_phases_can_be_levels_of_a_factor(studies, tmp_path):
    vary = {"objective": ["mlm", {"mntp": 15, "l2r": 1}], "earlier_phases": ["none", {"l2r": 0.5}]}
    file = write_study(tmp_path, systems=None, vary=vary)
    study = studies.plan(file, tmp_path / "out")
    assert [study.label(model) for model in study.models] == [
        "mlm",
        "{mntp: 15, l2r: 1}",
        "mlm, earlier_phases={l2r: 0.5}",
        "{mntp: 15, l2r: 1}, earlier_phases={l2r: 0.5}",
    ]
    assert study.models[1].path.name.startswith("pretrain-mntp+l2r-")
    again = studies.plan(file, tmp_path / "out", "objective=mlm,{l2r: 1, mntp: 15}")
    assert [model.path for model in again.models] == [model.path for model in study.models]


def test_a_rate_trial_has_the_phases_in_the_same_proportions(studies, tmp_path):
    systems, tune = {"Late": CAUSAL_FIRST["Late"]}, {"rates": [1e-3, 1e-2], "steps": 3}
    (model,) = studies.plan(write_study(tmp_path, systems=systems, tune=tune), tmp_path / "out").models
    assert [trial.settings.earlier for trial in model.needs] == [[("l2r", pytest.approx(4 / 6))]] * 2


def test_models_with_phases_that_differ_in_length_share_their_trials(studies, tmp_path):
    systems = {f"{steps} steps": {"earlier_phases": {"l2r": 0.3}, "train.steps": steps} for steps in (7, 8)}
    file = write_study(tmp_path, systems=systems, tune={"rates": [1e-3, 1e-2], "steps": 3})
    short, long = studies.plan(file, tmp_path / "out").models
    assert short.needs == long.needs
    with pytest.raises(UserError, match=r"take 1 step of 1.* in a rate trial"):
        studies.plan(write_study(tmp_path, systems=systems, tune={"rates": [1e-3, 1e-2], "steps": 1}), tmp_path / "out")


def test_phases_that_do_not_fit_are_refused_before_any_training(studies, tmp_path):
    file = write_study(tmp_path, systems=CAUSAL_FIRST | {"Long": {"earlier_phases": {"l2r": 7}}})
    with pytest.raises(UserError, match="take 7 steps of 6"):
        studies.plan(file, tmp_path / "out")
