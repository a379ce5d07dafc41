"""Whole runs under `mntp` and the settings of `mask`."""

import json
import re

import numpy as np
import pytest
import torch

from paribus.data.loader.batches import make_batch
from paribus.data.loader.objectives import COMBINABLE
from paribus.data.loader.objectives.masking import Masking
from paribus.engine.config.recipe import load_settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.inference.evaluation import evaluate
from paribus.engine.inference.load import load_model
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.model.inputs import to_device
from paribus.engine.runs.sources import open_members
from tests.support import models
from tests.support.runs import assert_same_curves, column, paribus, pretrain_arguments, run_here, weights

UNUSUAL = {
    "objective": "mntp",
    "mask__rate": 0.5,
    "mask__final_rate": 0.2,
    "mask__unit": "word",
    "mask__split": "[1,0,0]",
}


@pytest.fixture(scope="module")
def unusual_run(corpus, tmp_path_factory):
    run_here(corpus, run := tmp_path_factory.mktemp("unusual"), **UNUSUAL)
    return run


@pytest.mark.parametrize("name", COMBINABLE)
def test_changing_a_token_does_not_change_its_own_prediction(name):
    model, text = models.make_model(name), np.arange(5, 75)

    def posed(text):
        batch = make_batch([text], models.VOCABULARY, name, masking=Masking(0.4, split=(1, 0, 0)))
        return batch, model.logits(to_device(batch, models.CPU))[batch.target_rows]

    batch, logits = posed(text)
    ordinary = np.flatnonzero(batch.targets >= 5)
    assert len(ordinary) >= 8
    for index in ordinary:
        changed, after = posed(np.where(text == batch.targets[index], 99, text))
        assert changed.targets[index] == 99
        assert torch.equal(after[index], logits[index])


def test_mntp_is_a_masked_bert_in_transformers_with_its_logits_shifted():
    batch, given = models.random_batch("mlm", [60]), models.rough_weights()
    twin = models.transformers_twin("mlm", given)
    logits = twin(torch.from_numpy(batch.tokens)[None].long()).logits[0]
    expected = torch.nn.functional.cross_entropy(logits[batch.target_rows - 1], torch.from_numpy(batch.targets).long())
    expected.backward()
    loss, grads = models.backward(models.make_model("mntp", weights=given), models.random_batch("mntp", [60]))
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    theirs = {name: parameter.grad for name, parameter in twin.named_parameters()}
    torch.testing.assert_close(grads, models.in_our_names(theirs, grads), atol=1e-5, rtol=1e-3)


def test_the_rate_moves_in_a_line_from_the_first_step_to_the_last(corpus, tmp_path):
    run_here(corpus, tmp_path, mask__rate=0.8, mask__final_rate=0.2, train__steps=4)
    targets, tokens = (np.diff(column(tmp_path, key), prepend=0) for key in ("targets", "tokens"))
    assert targets / (tokens - 2 * 7) == pytest.approx([0.8, 0.6, 0.4, 0.2], abs=0.02)


def test_a_fixed_rate_gives_every_run_the_same_validation(corpus, tmp_path):
    runs = {"plain": {}, "own": {"mask__rate": 0.4}, "fixed": {"mask__rate": 0.4, "mask__validation_rate": 0.15}}
    for name, changes in runs.items():
        run_here(corpus, tmp_path / name, optim__lr=0, train__steps=1, **changes)
    plain, own, fixed = (column(tmp_path / name, "validation_loss") for name in runs)
    assert plain == fixed != own


def test_evaluate_masks_a_run_and_its_export_as_validation_did(unusual_run, corpus, tmp_path):
    write_huggingface(open_members(str(unusual_run)), tmp_path)
    for model in (unusual_run, tmp_path):
        loss = evaluate(str(model), corpus.path, 1024).loss
        assert loss == pytest.approx(column(unusual_run, "validation_loss")[-1], rel=1e-5)


def test_the_readme_of_an_mntp_export_fills_a_mask_in_transformers(unusual_run, corpus, tmp_path):
    write_huggingface(open_members(str(unusual_run)), tmp_path)
    readme, word = (tmp_path / "README.md").read_text(), corpus.tokenizer.decode([9])
    scope = {"folder": tmp_path, "text": f"{word} [MASK] {word}"}
    exec(re.search(r"```python(.*)```", readme, re.DOTALL)[1], scope)
    (ours,) = load_model(str(unusual_run), "cpu").logits([scope["text"]])
    torch.testing.assert_close(scope["logits"][0], ours, atol=1e-4, rtol=0)
    assert scope["filled"].tolist() == [ours[len(ours) // 2 - 1].argmax()]
    assert "Use the code below" in readme
    assert not json.loads((tmp_path / "config.json").read_text())["is_decoder"]


def test_a_stopped_run_resumes_to_the_same_bits(unusual_run, corpus, tmp_path):
    assert run_here(corpus, tmp_path, runtime__time_limit=1e-9, **UNUSUAL) == "stopped"
    run_here(corpus, tmp_path, **UNUSUAL)
    torch.testing.assert_close(weights(tmp_path), weights(unusual_run), rtol=0, atol=0)


def test_two_ranks_train_the_same_run(unusual_run, corpus, tmp_path):
    paribus(*pretrain_arguments(corpus, tmp_path, runtime__micro_batch_size=2, **UNUSUAL), ranks=2)
    assert_same_curves(tmp_path, unusual_run)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["mask.split=[0.8,0.1,0.2]"], "add up to 1, and not to 1.1"),
        (["mask.split=[80,10,10]"], "add up to 1, and not to 100"),
        (["mask.split=[0,0,1]"], "see all its answers"),
        (["mask.split=[1,0]"], "three shares"),
        (["mask.rate=15"], "mask.rate"),
        (["mask.rate=0"], "mask.rate"),
        (["objective=l2r", "mask.rate=0.4"], "mask.rate has no effect with objective=l2r"),
        (["optim.cooldown=0.2"], "optim.cooldown has no effect with optim.schedule=linear"),
        (["optim.schedule=wsd", "optim.cooldown=2.5"], "neither whole steps"),
        (["train.tokens=1e6", "train.flops=1e15"], "train.tokens and train.flops are both set"),
    ],
)
def test_a_bad_combination_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        load_settings("bert-tiny", overrides)
