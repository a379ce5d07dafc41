import pytest

from paribus.engine.runs.run import Run
from paribus.engine.train.step import Trainer
from tests.engine.audit.test_verdicts import verdicts
from tests.support.runs import column
from tests.support.studies import write_study


def test_a_models_trials_are_judged_on_one_sample_and_the_audit_knows_which(studies, tmp_path, monkeypatch):
    keys = {"systems": None, "vary": {"seed": [0, 1]}, "tune": {"rates": [1e-3, 1e-2], "steps": 2}, "tasks": "none"}
    file, out, few = write_study(tmp_path, **keys), tmp_path / "out", "runtime.validation_sequences=2"
    low, high, first, second = (unit.path for unit in studies.plan(file, out).units)
    studies.run(file, tmp_path / "direct", few, only=["tune-*"])
    expected = [column(tmp_path / "direct" / "units" / trial.name, "validation_loss")[-1] for trial in (low, high)]

    studies.run(file, out, only=["tune-*"])
    studies.run(file, out, only=[first.name])
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *arguments: steps.append(None) or step(*arguments))
    studies.run(file, out, few, only=["*"])
    then, now = (Run(model).record().rate_search.losses for model in (first, second))
    assert (len(steps), now) == (6, pytest.approx(expected, rel=1e-5))
    assert then != pytest.approx(now, rel=1e-3)
    assert verdicts([first, second], "seed")["tuning_trials"] == "confound"

    (first / "status").write_text("stopped\n")
    monkeypatch.setattr("paribus.engine.study.units.RateTrial.loss", None)  # a run that has begun keeps its rate
    assert studies.run(file, out, few, only=["*"]) == "finished"
