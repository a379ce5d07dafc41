"""Runs and studies of models that are not BERT."""

import json

import pytest
import torch

from paribus.engine.audit.factors import factors_at
from paribus.engine.audit.verdicts import audit
from paribus.engine.config.recipe import load_settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.start import Start, finetune_settings
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.report.fairness import entangled
from paribus.engine.runs.run import Run
from paribus.engine.runs.sources import open_members
from paribus.engine.train.plan import with_shape
from tests.support.runs import run_here, weights
from tests.support.studies import FINETUNE, sheet, write_study

SWITCHES = {"norm": "pre", "position": "rotary", "mlp": "geglu", "bias": False, "window": 4}
MODERN = {f"model__{key}": value for key, value in (SWITCHES | {"pooling": "mean", "pooler": "gelu_norm"}).items()}


def test_a_study_of_positions_by_objective(studies, tmp_path):
    vary = {"objective": ["mlm", "l2r"], "model.position": ["learned", "rotary"]}
    file = write_study(tmp_path, systems=None, vary=vary, tasks=["rte"], finetune=FINETUNE | {"seed": 1})
    studies.run(file, tmp_path / "out")
    assert len(sheet(tmp_path / "out", "compute")) == 4
    report = (tmp_path / "out" / "report" / "report.md").read_text(encoding="utf-8")
    assert ("All else is equal" in report, "Not all else" in report) == (True, False)
    models = studies.plan(file, tmp_path / "out").models
    assert sorted("encoder.embedding.position" in weights(model.path) for model in models) == [False] * 2 + [True] * 2


@pytest.mark.parametrize(("key", "value"), [*SWITCHES.items(), ("eps", 1e-5), ("segments", 0), ("pooling", "mean")])
def test_the_audit_sees_each_switch_and_what_follows_from_it(key, value, corpus, finished_run, tmp_path):
    run_here(corpus, tmp_path, **{f"model__{key}": value})
    runs = {"plain": factors_at(finished_run), "switched": factors_at(tmp_path)}
    assert f"pretrain.model.{key}" in audit(runs, []).confounds
    assert audit(runs, [f"model.{key}"]).confounds == []


def test_a_window_that_also_changes_the_rotary_base_is_confounded(corpus, tmp_path):
    def confounds(varied, *changes):
        for name, own in zip("ab", changes, strict=True):
            run_here(corpus, tmp_path / varied / name, model__position="rotary", train__steps=0, **own)
        return audit({name: factors_at(tmp_path / varied / name) for name in "ab"}, [varied]).confounds

    large = {"model__theta": 160_000}
    assert confounds("model.window", large, large | {"model__window": 4}) == ["pretrain.model.local_theta"]
    assert confounds("model.theta", large, {}) == []


def test_the_report_warns_of_a_factor_that_no_model_uses(studies, tmp_path):
    studies.run(write_study(tmp_path, systems=None, vary={"model.theta": [100, 200]}, tasks="none"), tmp_path / "out")
    assert "has no effect with model.position=learned" in (tmp_path / "out" / "report" / "report.md").read_text()


def test_writing_out_berts_values_changes_no_setting():
    assert load_settings("bert-tiny", ["model.segments=2", "model.eps=1e-12"]) == load_settings("bert-tiny")
    assert load_settings("bert-tiny", ["model.segments=3"]).model.segments == 3


def test_two_switches_at_once_are_two_causes_and_two_sizes_are_one(studies, tmp_path):
    def causes(changes):
        file = write_study(tmp_path, systems={"A": {"objective": "mlm"}, "B": changes})
        return [named for *_, named in entangled(studies.plan(file, tmp_path / "out").design)]

    assert causes({"model.norm": "pre", "model.mlp": "geglu"}) == [["model.norm", "model.mlp"]]
    assert causes({"model.layers": 1, "model.heads": 1}) == []


def test_a_modern_run_resumes_bit_for_bit_and_lends_its_head_to_fine_tuning(corpus, tmp_path):
    run_here(corpus, tmp_path / "whole", **MODERN)
    for limit in (1e-9, None):
        run_here(corpus, tmp_path / "broken", runtime__time_limit=limit, **MODERN)
    trained = weights(tmp_path / "whole")
    torch.testing.assert_close(weights(tmp_path / "broken"), trained, rtol=0, atol=0)

    given = Start([str(tmp_path / "whole")], finetune_settings(["train.seq_len=32"]))._weights
    assert torch.equal(given["members.0.pooler.weight"], trained["head.transform.weight"])
    assert torch.equal(given["members.0.pooler_norm.weight"], trained["head.norm.weight"])


def test_an_epsilon_from_init_is_no_setting_and_yet_a_factor(corpus, finished_run, tmp_path):
    """Runs of the first release took it from `init` too, and must resume with the settings that they stored."""
    write_huggingface(open_members(str(finished_run)), parent := tmp_path / "parent")
    config = json.loads((parent / "config.json").read_text())
    (parent / "config.json").write_text(json.dumps(config | {"layer_norm_eps": 1e-5}))
    run_here(corpus, tmp_path / "child", init=parent)
    assert Run(tmp_path / "child").record().settings.model.eps is None
    assert factors_at(tmp_path / "child")["pretrain.model.eps"] == "1e-05"

    recipe = load_settings("modernbert-base", [f"init={parent}"])
    assert with_shape(recipe, open_members(str(parent))[0].shape).model.segments is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.theta=500"], "model.theta has no effect with model.position=learned"),
        (["model.global_every=2"], "model.global_every has no effect with model.window=none"),
        (["model.position=rotary", "model.hidden=6"], "turns pairs of features, and a head has 3"),
    ],
)
def test_switches_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        load_settings("bert-tiny", overrides)
