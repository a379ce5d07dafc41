"""Whole runs under the objectives that have prefixes, weights, parts or a second model."""

import math

import numpy as np
import pytest
import torch

from paribus.data.loader.batches import RankShare
from paribus.data.loader.hashing import Stream
from paribus.data.loader.objectives import OBJECTIVES
from paribus.data.loader.objectives.masking import Masking
from paribus.data.tasks.catalog import find_task
from paribus.engine.config.recipe import load_settings
from paribus.engine.device.world import World
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.inference.evaluation import evaluate
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.runs.sources import open_members
from paribus.engine.train.job import build_trainer
from paribus.engine.train.plan import Plan
from paribus.engine.train.step import mean_losses
from paribus.kernels import cpu
from tests.support import models
from tests.support.corpus import unigram_entropy
from tests.support.faults import finished_ranks
from tests.support.runs import assert_same_curves, column, lines, pretrain_arguments, run_here, weights

CHANGES = {
    "prefix": {"objective": "prefix"},
    "diffusion": {"objective": "diffusion"},
    "electra": {"objective": "electra"},
    "mixture": {"objective": models.MIXTURE},
    "phases": {"earlier_phases": "{r2l: 2, prefix: 0.3}"},
}
each_kind = pytest.mark.parametrize("kind", CHANGES)


@pytest.fixture(scope="module")
def whole(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    for kind, changes in CHANGES.items():
        run_here(corpus, folder / kind, **changes)
    return folder


@each_kind
def test_a_stopped_run_resumes_to_the_same_bits(kind, whole, corpus, tmp_path):
    assert run_here(corpus, tmp_path, runtime__time_limit=1e-9, **CHANGES[kind]) == "stopped"
    run_here(corpus, tmp_path, **CHANGES[kind])
    torch.testing.assert_close(weights(tmp_path), weights(whole / kind), rtol=0, atol=0)


@each_kind
def test_two_ranks_with_small_micro_batches_train_the_same_run(kind, whole, corpus, tmp_path):
    finished_ranks(2, *pretrain_arguments(corpus, tmp_path, runtime__micro_batch_size=2, **CHANGES[kind]))
    assert_same_curves(tmp_path, whole / kind)
    for key in {key for line in lines(whole / kind) for key in line if key.startswith("loss_")}:
        assert column(tmp_path, key) == pytest.approx(column(whole / kind, key), rel=1e-4)


@each_kind
def test_evaluate_gives_the_validation_loss_of_a_run_and_of_its_export(kind, whole, corpus, tmp_path):
    write_huggingface(open_members(str(whole / kind)), tmp_path)
    for model in (whole / kind, tmp_path):
        loss = evaluate(str(model), corpus.path, 1024).loss
        assert [loss] == pytest.approx(column(whole / kind, "validation_loss"), rel=1e-5)


@each_kind
@pytest.mark.parametrize("options", [{"train__precision": "fp16"}, {"train__attention": "sdpa"}], ids=["fp16", "sdpa"])
def test_another_way_to_compute_gives_the_same_first_step(kind, options, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("paribus.engine.train.loss_scale.INITIAL", 256.0)
    for name, own in [("plain", {}), ("other", options)]:
        run_here(corpus, tmp_path / name, model__attention_dropout=0, **own, **CHANGES[kind])
    for key in ("loss", "grad_norm"):
        assert column(tmp_path / "other", key)[0] == pytest.approx(column(tmp_path / "plain", key)[0], rel=5e-3)


def test_the_log_shows_each_parts_loss(whole):
    for prefix in ("", "validation_"):
        for line in lines(whole / "electra", f"{prefix}loss"):
            parts = line[f"{prefix}loss_generator"] + 50 * line[f"{prefix}loss_discriminator"]
            assert line[f"{prefix}loss"] == pytest.approx(parts)
    assert column(whole / "electra", "loss_discriminator")[0] == pytest.approx(math.log(2), rel=0.02)
    for name in ("mntp", "l2r", "r2l", "prefix"):
        assert column(whole / "mixture", f"loss_{name}")[0] == pytest.approx(math.log(202), rel=0.1)


def test_a_sound_electra_is_not_said_to_have_blown_up(corpus, tmp_path, capsys):
    run_here(corpus, tmp_path, objective="electra", train__steps=1)
    assert "far above" not in capsys.readouterr().err


def test_only_the_discriminator_is_fine_tuned(whole, glue, tmp_path):
    settings = finetune_settings(["train.steps=1", "train.seq_len=32", "optim.lr=0"])
    finetune([str(whole / "electra")], find_task("rte"), glue, tmp_path / "tuned", settings)
    write_huggingface(open_members(str(tmp_path / "tuned")), tmp_path / "out")
    tuned, before = weights(tmp_path / "out"), weights(whole / "electra")
    assert {name.partition(".")[0] for name in tuned} == {"encoder", "pooler", "classifier"}
    assert all(torch.equal(tuned[name], before[name]) for name in tuned if name.startswith("encoder."))


@pytest.mark.slow
@pytest.mark.parametrize("objective", [*OBJECTIVES, "{mntp: 2, l2r: 1, r2l: 1}"])
def test_no_objective_gets_below_the_entropy_of_random_tokens(objective):
    """Eight tokens, so that a leak is learned at once. Of an objective that shows some answers, the others count."""
    settings = load_settings("bert-tiny", [f"objective={objective}", "train.precision=fp32", "model.dropout=0"])
    trainer = build_trainer(Plan(settings, models.SHAPE), cpu, World(models.CPU))
    rng, mine = np.random.default_rng(0), RankShare(models.VOCABULARY, settings.objective, 400)

    def step(number, size):
        texts, masking = list(rng.integers(5, 13, (size, 20))), Masking(split=(1, 0, 0))
        return mine.step(texts, number * 1000 + np.arange(size), 0, Stream.MASKS, masking)

    for number in range(120):
        trainer.step(step(number, 16), 3e-3)()
    loss, parts = mean_losses(trainer.module, step(200, 400), World(models.CPU))
    unknown = {"l2r": 20 / 21, "r2l": 20 / 21, "prefix": 9.5 / 10.5, "electra": 0.85, "generator": 0.85}  # of targets
    for name, value in (parts or {objective: loss}).items():
        if name == "discriminator":  # every token is as likely as the one that it replaced
            replaced = 0.15 * 0.85 * 7 / 8
            assert value > -0.9 * 20 / 22 * (replaced * math.log(replaced) + (1 - replaced) * math.log(1 - replaced))
        else:
            assert 0.95 * unknown.get(name, 1) < value / math.log(8) < 1.15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("", {"objective": "prefix", "train__steps": 100}),
        ("", {"objective": "diffusion", "train__steps": 400, "train__seq_len": 8, "train__batch_size": 64}),
        ("_l2r", {"objective": "{mntp: 1, l2r: 1}", "train__steps": 100}),
    ],
)
def test_it_learns_from_context(key, options, corpus, tmp_path):
    run_here(corpus, tmp_path, optim__warmup=0.1, model__layers=1, **options)
    assert column(tmp_path, f"validation_loss{key}")[-1] < unigram_entropy(corpus) - 0.5
