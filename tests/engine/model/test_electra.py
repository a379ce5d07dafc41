"""ELECTRA against the two classes of Transformers."""

import json
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode
from transformers import ElectraConfig, ElectraForMaskedLM, ElectraForPreTraining

from paribus.data.loader.batches import Work
from paribus.engine.core.exceptions import UserError
from paribus.engine.inference.evaluation import evaluate
from paribus.engine.inference.load import load_model
from paribus.engine.model import head
from paribus.engine.model.electra import sample
from paribus.engine.model.flops import pretraining_flops
from paribus.engine.model.huggingface.names import SHAPE_FIELDS
from paribus.engine.model.huggingface.write import their_tensors, write_huggingface
from paribus.engine.model.shape import Shape
from paribus.engine.runs.run import Run
from paribus.engine.runs.sources import open_members
from tests.support import models
from tests.support.runs import run_here, weights

GENERATOR_NAMES = {
    "generator.embedding.projection": "electra.embeddings_project",
    "generator_head.transform": "generator_predictions.dense",
    "generator_head.norm": "generator_predictions.LayerNorm",
    "generator_head": "generator_lm_head",
}


def in_their_names(ours):
    """For the discriminator, and for the generator."""

    def renamed(weights):
        return {name.replace("bert.", "electra."): x for name, x in their_tensors(weights).items()}

    blocks = {name.replace("generator", "encoder"): x for name, x in ours.items() if "generator.blocks" in name}
    layers = {name: GENERATOR_NAMES.get(name.rpartition(".")[0]) for name in ours}
    others = {f"{layer}.{name.rpartition('.')[2]}": ours[name] for name, layer in layers.items() if layer}
    return renamed({name: x for name, x in ours.items() if "generator" not in name}), renamed(blocks) | others


def twins(shape, given):
    def config(own):
        fields = {theirs: getattr(own, ours) for ours, theirs in SHAPE_FIELDS.items()}
        options = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "attn_implementation": "eager"}
        return ElectraConfig(**fields, **options, embedding_size=shape.hidden, pad_token_id=None)

    pair = discriminator, generator = (
        ElectraForPreTraining(config(shape)),
        ElectraForMaskedLM(config(shape.of_generator())),
    )
    generator.electra.embeddings = discriminator.electra.embeddings
    generator.generator_lm_head.weight = discriminator.electra.embeddings.word_embeddings.weight
    for model, tensors in zip(pair, in_their_names(given), strict=True):
        assert not model.load_state_dict(tensors, strict=False).unexpected_keys
    return pair


def their_loss(discriminator, generator, batch):
    def run(model, tokens):
        return torch.cat([model(tokens[None, start:end]).logits[0] for start, end in pairwise(batch.cu_seqlens)])

    tokens, rows, targets = (torch.from_numpy(x).long() for x in (batch.tokens, batch.target_rows, batch.targets))
    logits = run(generator, tokens)[rows]
    samples = sample(F.pad(logits.detach(), (0, 54)), torch.zeros(202), torch.from_numpy(batch.draws)).long()
    corrupted = tokens.index_put((rows,), samples)
    labels = corrupted != tokens.index_put((rows,), targets)
    detection = F.binary_cross_entropy_with_logits(run(discriminator, corrupted), labels.float())
    return F.cross_entropy(logits, targets) + 50 * detection, int(labels.sum())


@pytest.mark.parametrize(("backend", "heads"), [("reference", 2), ("cpu", 2), ("cpu", 1), ("triton", 2)])
def test_the_loss_and_its_gradient_are_those_of_transformers(backend, heads, monkeypatch):
    monkeypatch.setattr(head, "MAX_LOGITS", 1500)
    shape, batch = replace(models.SHAPE, heads=heads), models.random_batch("electra", (1, 9, 40, 23))
    given = models.rough_weights(shape, "electra")
    given["generator_head.bias"][batch.targets[0]] += 12  # so that a sample is right
    pair = twins(shape, given)
    expected, replaced = their_loss(*pair, batch)
    assert 0 < replaced < len(batch.targets)
    expected.backward()

    model = models.make_model("electra", backend, shape=shape, weights=given)
    for times, adds in [(1, False), (1, False), (2, True)][: 1 if backend == "triton" else 3]:
        loss, grads = models.backward(model, batch, adds=adds)
        assert loss == pytest.approx(expected.item(), rel=1e-5)
        for twin, ours in zip(pair, in_their_names(grads), strict=True):
            theirs = {name: times * twin.get_parameter(name).grad for name in ours}
            torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_its_flops_are_those_that_torch_counts_in_transformers():
    """There the generator's head reads every token."""
    shape, tokens = models.SHAPE, torch.full((1, 20), 7)
    with FlopCounterMode(display=False) as counter:
        for twin in twins(shape, models.rough_weights(shape, "electra")):
            twin(tokens).logits.sum().backward()
    assert pretraining_flops(shape, "electra", Work(tokens=20, targets=20, pairs=400)) == counter.get_total_flops()


def test_the_generators_have_the_papers_widths():
    sizes = [Shape(9, hidden=hidden, heads=hidden // 64, intermediate=4 * hidden) for hidden in (256, 768, 1024)]
    found = [(each.hidden, each.heads, each.intermediate, each.layers) for each in map(Shape.of_generator, sizes)]
    assert found == [(64, 1, 256, 12), (256, 4, 1024, 12), (256, 4, 1024, 12)]


def test_samples_follow_the_softmax_and_never_fall_in_the_padding():
    generator, count = torch.Generator().manual_seed(0), 40_000
    logits, bias = 1.5 * torch.randn(192, generator=generator), torch.randn(130, generator=generator)
    logits[130:] = 9
    draws = 1 - torch.rand(count, 2, generator=generator)
    draws[0] = 1
    shares = sample(logits.expand(count, -1), bias, draws).bincount() / count
    expected = (logits[:130] + bias).softmax(0)
    assert ((shares - expected).abs() < 4.5 * (expected / count).sqrt() + 2 / count).all()


def test_85_percent_of_the_hidden_tokens_are_masked_and_the_rest_stay():
    batch = models.random_batch("electra", [500] * 100)
    shown = batch.tokens[batch.target_rows]
    assert np.mean(shown == models.VOCABULARY.mask) == pytest.approx(0.85, abs=0.015)
    assert ((shown == models.VOCABULARY.mask) | (shown == batch.targets)).all()
    assert abs(np.corrcoef(batch.draws.T)[0, 1]) < 0.05


@pytest.fixture(scope="module")
def exported(corpus, tmp_path_factory):
    run_here(corpus, (folder := tmp_path_factory.mktemp("electra")) / "run", objective="electra")
    write_huggingface(open_members(str(folder / "run")), folder / "out")
    return folder


def test_the_export_is_a_discriminator_in_transformers(exported, corpus):
    scope = {"folder": exported / "out", "text": corpus.tokenizer.decode([9, 12, 30])}
    exec(re.search(r"```python(.*)```", (exported / "out" / "README.md").read_text(), re.DOTALL)[1], scope)
    (states,), own = load_model(str(exported / "run"), "cpu").encode([scope["text"]]), weights(exported / "run")
    activated = F.gelu(F.linear(states, own["detector.transform.weight"], own["detector.transform.bias"]))
    expected = F.linear(activated, own["detector.logit.weight"], own["detector.logit.bias"])
    torch.testing.assert_close(scope["logits"], expected.T, atol=1e-4, rtol=0)
    assert json.loads((exported / "out" / "config.json").read_text())["model_type"] == "electra"


def test_what_needs_a_missing_head_says_so(exported, corpus, tmp_path):
    with pytest.raises(UserError, match="no language-model head"):
        load_model(str(exported / "run"), "cpu").logits(["a"])
    ElectraForPreTraining.from_pretrained(exported / "out").save_pretrained(tmp_path)
    with pytest.raises(UserError, match="has no generator"):
        evaluate(str(tmp_path), corpus.path, 8)


@pytest.mark.parametrize("is_continued", [False, True])
def test_it_starts_where_a_masked_model_does(is_continued, finished_run, corpus, tmp_path):
    for name in ("mlm", "electra"):
        run_here(corpus, tmp_path / name, objective=name, train__steps=0, init=finished_run if is_continued else None)
    assert len({Run(tmp_path / name).record().initial_weights_hash for name in ("mlm", "electra")}) == 1
    ours, masked = weights(tmp_path / "electra"), weights(tmp_path / "mlm")
    assert all(torch.equal(ours[name], masked[name]) for name in masked if name.startswith("encoder."))
