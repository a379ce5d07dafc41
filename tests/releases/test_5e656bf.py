"""What users stored with a release opens in every later one. That commit wrote the folder, which never changes."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import paribus
from paribus.data.corpus.corpus import Corpus
from paribus.engine.cli import app
from paribus.engine.runs.run import Run
from paribus.engine.runs.version import NUMERICS
from paribus.kernels.reference import dropout
from tests.engine.audit.test_verdicts import verdicts
from tests.support.runs import column
from tests.support.studies import sheet

STORED = Path(__file__).parent / "5e656bf"
GRID = """glue run/checkpoints/step-00000001 --tasks study/pets.yaml --out grid train.seq_len=8 train.batch_size=2
    train.epochs=1 train.precision=fp32 runtime.device=cpu optim.lr=0.1"""
STUDY = "study study/study.yaml --data corpus --out study/out"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_a_corpus_gives_its_text():
    corpus = Corpus.open(Path("corpus"))
    corpus.verify()
    texts = [sequence.tolist() for split in ("train", "validation") for sequence in corpus.sequences(split, 7)]
    sentences = ["the cat sat.", "the dog ran.", "the dog sat.", "the cat ran.", "the cat sat.", "the dog ran."]
    assert sorted(texts) == sorted(corpus.tokenizer.encode(sentences))
    assert corpus.tokenizer.fingerprint == corpus.manifest.tokenizer.fingerprint


def test_a_stopped_run_goes_on_and_the_audit_shows_its_two_numerics(steps):
    for out in ("run", "fresh"):
        run(f"pretrain recipe.yaml --data corpus --out {out}")
    assert column(Path("run"), "loss")[0] == pytest.approx(2.399393, rel=1e-4)
    assert len(steps) == 3 + 4
    assert [launch.numerics for launch in Run(Path("run")).record().launches] == [1, NUMERICS]
    assert verdicts([Path("run"), Path("fresh")])["numerics"] == "confound"


def test_but_for_attentions_dropout_masks_it_goes_on_as_it_would_have(steps, monkeypatch):
    """The release hashed each score by itself, and numbered a reversed sequence from its start."""

    def as_released(probabilities, *rest):
        return dropout.drop_probabilities(probabilities.flip(1, 2), *rest).flip(1, 2)

    monkeypatch.setattr(dropout, "PATCH", 0)
    monkeypatch.setattr(sys.modules["paribus.kernels.reference.attention"], "drop_probabilities", as_released)
    run("pretrain recipe.yaml --data corpus --out run runtime.backend=reference")
    assert column(Path("run"), "loss") == pytest.approx([2.399393, 2.444282, 2.185561, 2.285147], rel=1e-4)
    assert len(steps) == 3


def test_a_fine_tuned_pair_predicts_as_it_did():
    model = paribus.load("tuned")
    assert model.labels == ("cat", "dog")
    assert model.predict(["the cat sat."])[0].tolist() == pytest.approx([0.529215, 0.470785], abs=1e-5)


def test_a_grid_trains_only_the_runs_that_it_gains(steps):
    before = json.loads(Path("grid/scores.json").read_text())
    run(f"{GRID} seed=1,2")
    averaged = {"average": 50.0, "averaged": ["pets"]}  # the release left a user's tasks out here, but not in a report
    assert (json.loads(Path("grid/scores.json").read_text()), steps) == (before | averaged, [])
    run(f"{GRID} seed=1,2,3")
    assert len(steps) == 2


def test_a_finished_study_trains_nothing_and_reports_the_same(steps):
    run(STUDY)
    assert steps == []
    for name in ("scores", "compute", "differences"):
        assert sheet(Path("study/out"), name) == sheet(STORED / "study/out", name)


def test_a_study_that_gains_a_system_after_an_upgrade_differs_in_its_numerics_alone():
    file = Path("study/study.yaml")
    file.write_text(file.read_text().replace("L2R: {}", "L2R: {}\n  R2L: {objective: r2l}"))
    run(STUDY)
    found = {row["factor"]: row["verdict"] for row in sheet(Path("study/out"), "audit")}
    assert found["pretrain.code"] == "rounding"
    assert {name for name, verdict in found.items() if verdict == "confound"} == {
        "pretrain.numerics",
        "finetune.numerics",
    }


def test_what_records_a_standardization_has_a_version_that_the_release_refuses():
    """It would pass over the field, and give standardized scores as if they were the real ones."""
    run(GRID.replace("--out grid", "--out new") + " seed=1,2")
    run("finetune run --task study/pets.yaml --out again train.seq_len=8 train.steps=1 runtime.device=cpu")
    for file in ("new/pets/task.json", "again/run.json", "again/checkpoints/step-00000001/checkpoint.json"):
        assert json.loads(Path(file).read_text())["version"] > 1
    run("ensemble grid new --out both")
