"""Objectives against a few lines of torch that are written from their definitions."""

import math
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from paribus.data.loader.batches import RankShare, make_batch, validation_step
from paribus.data.loader.hashing import Stream
from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.prefix import PrefixLM
from paribus.engine.device.world import World
from paribus.engine.model import head
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.model.inputs import to_device
from paribus.engine.runs.run import Run
from paribus.engine.runs.sources import open_members
from paribus.engine.train.step import mean_losses
from tests.support import models
from tests.support.runs import run_here, weights


def losses_by_definition(twin, batch):
    """Of each target, one sequence at a time."""
    states = []
    for index, (start, end) in enumerate(pairwise(batch.cu_seqlens)):
        i, j = torch.arange(end - start)[:, None], torch.arange(end - start)
        prefix = batch.prefixes[index] if len(batch.prefixes) else end - start
        sees = j >= i if prefix == -1 else (j <= i) | ((i < prefix) & (j < prefix))
        x = twin.bert.embeddings(torch.from_numpy(batch.tokens[None, start:end]).long())
        states.append(twin.bert.encoder(x, attention_mask=torch.where(sees, 0.0, -math.inf)[None, None])[0][0])
    logits = twin.cls(torch.cat(states)[batch.target_rows])
    return F.cross_entropy(logits, torch.from_numpy(batch.targets).long(), reduction="none")


def assert_gradients(grads, loss, twin):
    loss.backward()
    theirs = {name: parameter.grad for name, parameter in twin.named_parameters()}
    torch.testing.assert_close(grads, models.in_our_names(theirs, grads), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("objective", ["prefix", "diffusion"])
@pytest.mark.parametrize("backend", ["reference", "cpu", "triton"])
def test_the_loss_and_its_gradient_follow_the_definition(objective, backend, monkeypatch):
    monkeypatch.setattr(head, "MAX_LOGITS", 4000)
    batch = models.random_batch(objective, (1, 9, 40, 23))
    twin = models.transformers_twin("mlm", models.rough_weights())
    expected = (
        losses_by_definition(twin, batch) * (torch.from_numpy(batch.weights) if len(batch.weights) else 1)
    ).mean()
    loss, grads = models.backward(models.make_model(objective, backend), batch)
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert_gradients(grads, expected, twin)


@pytest.mark.parametrize("backend", ["reference", "cpu", "triton"])
def test_a_mixture_weighs_each_parts_mean_loss_by_its_share_of_the_sequences(backend):
    rng, twin = np.random.default_rng(0), models.transformers_twin("mlm", models.rough_weights())
    texts, samples = [rng.integers(5, 200, length) for length in rng.integers(8, 12, 16)], np.arange(16) + 34
    step = RankShare(models.VOCABULARY, models.MIXTURE, 16).step(texts, samples, 0, Stream.MASKS, Masking())
    (batch,), means, expected = step.micro_batches, {}, 0
    sequences = np.searchsorted(batch.cu_seqlens, batch.target_rows, "right") - 1
    for index, name in enumerate(["mntp", "diffusion", "l2r", "prefix", "r2l"]):
        own = np.unique(sequences[batch.weights[:, index] > 0])
        alone = make_batch([texts[i] for i in own], models.VOCABULARY, name, samples=samples[own])
        if name in ("l2r", "r2l"):
            alone = replace(alone, prefixes=np.full(len(own), 1 if name == "l2r" else -1))
        losses = losses_by_definition(twin, alone)
        means[name] = losses.mean()
        if name == "diffusion":
            means[name] = losses @ torch.from_numpy(alone.weights) / sum(len(texts[i]) for i in own)
        expected += means[name] * len(own) / len(texts)
    assert len(set(sequences)) == len(texts)

    model = models.make_model(models.MIXTURE, backend)
    loss, parts = mean_losses(model, step, World(model.compute.flat.masters.device))
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert parts == pytest.approx({name: mean.item() for name, mean in means.items()}, rel=1e-5)
    assert_gradients(models.backward(model, batch)[1], expected, twin)


def test_a_prefix_of_one_is_l2r(monkeypatch):
    monkeypatch.setattr(PrefixLM, "prefixes", lambda _, text: np.ones(len(text.keys), np.int32))
    ours, causal = (models.backward(models.make_model(name), models.random_batch(name)) for name in ("prefix", "l2r"))
    torch.testing.assert_close(ours, causal, rtol=0, atol=0)


def test_a_prefix_is_uniform_and_all_that_follows_it_is_predicted():
    batch = models.random_batch("prefix", [4] * 4000 + [0])
    assert np.bincount(batch.prefixes[:-1]) / 4000 == pytest.approx([0, 0, 0.25, 0.25, 0.25, 0.25], abs=0.02)
    lengths = np.diff(batch.cu_seqlens)
    expected = [
        row for prefix, length in zip(batch.prefixes, lengths, strict=True) for row in range(prefix - 1, length - 1)
    ]
    assert batch.positions[batch.target_rows].tolist() == expected
    assert batch.prefixes[-1] == 1


def test_diffusion_masks_each_sequence_at_a_uniform_rate_and_weighs_by_its_inverse():
    batch = make_batch([np.full(2000, 7)] * 400, models.VOCABULARY, "diffusion")
    owners = batch.target_rows // 2002
    shares = np.bincount(owners, minlength=400) / 2000
    assert np.array_equal(np.flatnonzero(batch.tokens == models.VOCABULARY.mask), batch.target_rows)
    assert set(batch.targets) == {7}
    assert np.abs(1 / batch.weights - shares[owners]).max() < 0.05
    assert np.quantile(shares, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.05)


def test_a_uniform_model_scores_ln_v_under_diffusion(corpus):
    shape = replace(models.SHAPE, vocabulary=corpus.tokenizer.size)
    zeros = {name: torch.zeros_like(weight) for name, weight in models.initial_weights(shape, 0).items()}
    step = validation_step(
        corpus.sequences("train", 48), corpus.tokenizer, "diffusion", limit=1000, micro_batch_size=99
    )
    loss, _ = mean_losses(models.make_model("diffusion", shape=shape, weights=zeros), step, World(models.CPU))
    assert loss == pytest.approx(math.log(shape.vocabulary), rel=0.05)


def test_the_readme_of_a_prefix_export_predicts_the_next_token_in_transformers(corpus, tmp_path):
    run_here(corpus, tmp_path / "run", objective="prefix")
    write_huggingface(open_members(str(tmp_path / "run")), tmp_path / "out")
    readme, texts = (tmp_path / "out" / "README.md").read_text(), [[9, 12, 30], [11]]
    scope = {"folder": tmp_path / "out", "text": [corpus.tokenizer.decode(text) for text in texts]}
    exec(re.search(r"```python(.*)```", readme, re.DOTALL)[1], scope)
    model = models.make_model("prefix", shape=Run(tmp_path / "run").record().shape, weights=weights(tmp_path / "run"))
    batch = make_batch([np.array(text) for text in texts], corpus.tokenizer.vocabulary, "prefix")
    logits = model.logits(to_device(replace(batch, prefixes=np.array([4, 2], np.int32)), models.CPU))
    torch.testing.assert_close(scope["following"], logits[[3, 6]], atol=1e-4, rtol=0)
    assert "Use the code below" in readme
