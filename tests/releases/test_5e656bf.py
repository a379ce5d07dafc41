"""What users stored with a release opens in every later one. Each release has a folder, never written again."""

import json
import shutil
from pathlib import Path

import pytest

import paribus
from paribus.engine.config.recipe import load_settings
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.summary import summarize
from paribus.engine.report.assemble import reporter
from paribus.engine.study.design import design_of
from paribus.engine.study.running import Options, run_study
from paribus.engine.study.study_file import read_study
from paribus.engine.train.pretraining import pretrain
from paribus.engine.train.step import Trainer
from tests.support.runs import column
from tests.support.studies import sheet

STORED = Path(__file__).parent / "5e656bf"


def test_a_stopped_run_goes_on_as_it_would_have(tmp_path):
    corpus = shutil.copytree(STORED / "corpus", tmp_path / "corpus")
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert pretrain(load_settings(str(STORED / "recipe.yaml")), corpus, run) == "finished"
    assert column(run, "loss") == pytest.approx([2.399382, 2.443462, 2.124006, 2.116949], rel=1e-4)


def test_a_fine_tuned_pair_predicts_as_it_did():
    model = paribus.load(STORED / "tuned")
    assert model.labels == ("cat", "dog")
    assert model.predict(["the cat sat."])[0].tolist() == pytest.approx([0.495678, 0.504322], abs=1e-5)


def test_a_grid_gives_its_scores_and_predictions(tmp_path):
    grid = Grid(shutil.copytree(STORED / "grid", tmp_path / "grid"))
    scores = summarize(grid)
    assert scores.model_dump(mode="json") == json.loads((STORED / "grid" / "scores.json").read_text())
    assert grid.result("pets", scores.tasks["pets"].best_run).predictions["dev"].sum(1) == pytest.approx([1, 1])


def test_a_finished_study_finds_its_units_and_trains_nothing(tmp_path, monkeypatch):
    corpus = shutil.copytree(STORED / "corpus", tmp_path / "corpus")
    home = shutil.copytree(STORED / "study", tmp_path / "study")
    monkeypatch.setattr(Trainer, "step", lambda *_: pytest.fail("a unit has another name now"))
    design = design_of(read_study(str(home / "study.yaml")), [])
    assert run_study(design, home / "out", Options(data=[corpus]), reporter(design)) == "finished"
    assert sheet(home / "out", "scores")[0]["dev_mean"] == "50.0"
    assert sheet(home / "out", "compute")[0]["pretraining_tokens"] == "24"
