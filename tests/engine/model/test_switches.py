"""The switches of a shape, against the model as a textbook writes it."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from paribus.data.loader.batches import Step, Work
from paribus.data.tasks.example_batches import encode, to_batch
from paribus.data.tasks.examples import Examples
from paribus.engine.config.recipe import load_settings
from paribus.engine.config.settings import OptimSettings
from paribus.engine.device.world import World
from paribus.engine.model.flops import pretraining_flops
from paribus.engine.model.noise import Noise
from paribus.engine.model.weights import member_of, weight_shapes
from paribus.engine.train.buckets import filled
from paribus.engine.train.optim.optimizer import Optimizer
from paribus.engine.train.plan import shape_from
from paribus.engine.train.step import Trainer
from tests.engine.model.test_classifier import make_classifier
from tests.engine.model.test_language_model import NOISE, assert_same_gradients
from tests.support.models import CPU, MIXTURE, SHAPE, backward, initial_weights, make_model, random_batch, rough_weights
from tests.support.ops import poisoned_memory

SWITCHES = {"norm": "pre", "position": "rotary", "mlp": "geglu", "bias": False, "window": 5}
BASE = replace(SHAPE, layers=3, global_every=2, theta=50.0, local_theta=7.0)
MODERN = replace(BASE, **SWITCHES, segments=0)
COMBINATIONS = [
    {key: value for (key, value), is_on in zip(SWITCHES.items(), choice, strict=True) if is_on}
    for choice in product([False, True], repeat=len(SWITCHES))
]


def dense(w, name, x):
    return F.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))


def norm(w, name, x, shape):
    return F.layer_norm(x, x.shape[1:], w[f"{name}.weight"], w.get(f"{name}.bias"), shape.eps)


def rotated(x, theta):
    """Features i and i + size / 2 are one complex number."""
    half = x.shape[2] // 2
    angles = torch.arange(x.shape[1])[:, None] * theta ** (-torch.arange(half) / half)
    turned = torch.complex(*x.chunk(2, 2)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], 2)


def textbook_states(w, shape, objective, tokens, segments):
    place = torch.arange(len(tokens))
    distance, x = place[:, None] - place, w["encoder.embedding.word"][tokens]
    x = x + (w["encoder.embedding.position"][place] if shape.position == "learned" else 0)
    x = norm(
        w, "encoder.embedding.norm", x + (w["encoder.embedding.segment"][segments] if shape.segments else 0), shape
    )
    seen = {"mlm": distance == distance, "l2r": distance >= 0, "r2l": distance <= 0}[objective]

    for layer in range(shape.layers):
        at, is_local = f"encoder.blocks.{layer}", shape.window and layer % shape.global_every

        def attention(x, at=at, is_local=is_local):
            q, k, v = dense(w, f"{at}.qkv", x).view(len(x), 3, shape.heads, -1).permute(1, 2, 0, 3)
            if shape.position == "rotary":
                q, k = (rotated(each, shape.local_theta if is_local else shape.theta) for each in (q, k))
            mask = seen & (distance.abs() <= shape.window) if is_local else seen
            return dense(w, f"{at}.out", F.scaled_dot_product_attention(q, k, v, mask).transpose(0, 1).flatten(1))

        def mlp(x, at=at):
            x = dense(w, f"{at}.up", x)
            a, b = x.chunk(2, 1) if shape.mlp == "geglu" else (x, 1)
            return dense(w, f"{at}.down", F.gelu(a) * b)

        if shape.norm == "post":
            x = norm(w, f"{at}.attention_norm", x + attention(x), shape)
            x = norm(w, f"{at}.mlp_norm", x + mlp(x), shape)
        else:
            x = x + attention(norm(w, f"encoder.blocks.{layer - 1}.mlp_norm", x, shape) if layer else x)
            x = x + mlp(norm(w, f"{at}.attention_norm", x, shape))
    return x if shape.norm == "post" else norm(w, f"{at}.mlp_norm", x, shape)


def each_sequences_states(w, shape, objective, batch):
    columns = torch.from_numpy(np.stack([batch.tokens, batch.segments])).long()
    parts = columns.split(np.diff(batch.cu_seqlens).tolist(), 1)
    return [textbook_states(w, shape, objective, *part) for part in parts]


def leaves(weights):
    return {name: weight.clone().requires_grad_() for name, weight in weights.items()}


@pytest.mark.parametrize(
    ("objective", "switches"),
    [(["mlm", "l2r", "r2l"][number % 3], switches) for number, switches in enumerate(COMBINATIONS)],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_every_combination_has_the_textbooks_loss_and_gradients(objective, switches):
    shape, batch = replace(BASE, **switches), random_batch(objective)
    loss, grads = backward(make_model(objective, shape=shape), batch)

    w = leaves(rough_weights(shape))
    x = torch.cat(each_sequences_states(w, shape, objective, batch))[batch.target_rows]
    x = norm(w, "head.norm", F.gelu(dense(w, "head.transform", x)), shape)
    logits = F.linear(x, w["encoder.embedding.word"], w["head.bias"])
    expected = F.cross_entropy(logits, torch.from_numpy(batch.targets).long())
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(grads, {name: weight.grad for name, weight in w.items()}, 1e-4)


@pytest.mark.parametrize(
    ("objective", "backend", "dtype", "tolerance"),
    [
        *((name, "cpu", torch.float32, 1e-4) for name in ("mntp", "prefix", "diffusion", "electra", MIXTURE)),
        ("mlm", "cpu", torch.bfloat16, 2**-3),
        ("r2l", "triton", torch.float16, 2**-6),
    ],
)
def test_backends_agree_on_a_modern_model_with_dropout_on(objective, backend, dtype, tolerance):
    shape, batch = replace(MODERN, layers=2), random_batch(objective)
    expected_loss, expected = backward(make_model(objective, "reference", noise=NOISE, shape=shape), batch)
    with poisoned_memory():
        loss, grads = backward(make_model(objective, backend, dtype, NOISE, shape), batch)
    assert loss == pytest.approx(expected_loss, rel=tolerance / 10)
    assert_same_gradients(grads, expected, tolerance)


def test_a_stream_beyond_fp16s_range_trains_in_fp16():
    shape, batch = replace(MODERN, bias=True), random_batch("mlm")
    weights = rough_weights(shape)
    for layer in range(shape.layers):
        weights[f"encoder.blocks.{layer}.down.bias"][layer] = weights[f"encoder.blocks.{layer}.down.bias"][0] = 4e4
    (expected, _), (loss, grads) = (
        backward(make_model("mlm", "reference", dtype, shape=shape, weights=weights), batch)
        for dtype in (torch.float32, torch.float16)
    )
    assert loss == pytest.approx(expected, rel=1e-3)
    assert all(grad.isfinite().all() for grad in grads.values())


@pytest.mark.parametrize("objective", ["mlm", "electra"])
def test_absent_biases_are_no_weights_and_stay_zero(objective):
    model, batch = make_model(objective, shape=replace(MODERN, heads=4)), random_batch(objective)
    trainer = Trainer(model, Optimizer(model.compute, OptimSettings()), World(CPU))
    for _ in range(2):
        trainer.step(Step([batch] * 2, targets=len(batch.targets)), 1e-2)()
    biases = {"mlm": ["head.bias"], "electra": ["detector.logit.bias", "generator_head.bias"]}[objective]
    assert [name for name in model.state_dict() if name.endswith("bias")] == biases
    assert len(trainer.optimizer.moments) == 2 * len(model.state_dict())
    for parameter in model.parameters():
        parameter.data.zero_()
    assert not model.compute.flat.masters.any()


def test_weights_that_two_variants_share_start_equal():
    plain, modern = (initial_weights(shape, seed=3) for shape in (BASE, MODERN))
    assert modern.keys() < plain.keys()
    assert all(torch.equal(weight[: len(plain[name])], plain[name]) for name, weight in modern.items())


@pytest.mark.parametrize(
    ("recipe", "vocabulary", "parameters"),
    [("modernbert-base", 50368, 149_655_232), ("roberta-base", 50265, 124_697_433)],
)
def test_the_recipes_have_the_published_models_parameters(recipe, vocabulary, parameters):
    """RoBERTa also stores two positions that no token takes."""
    count = sum(size.numel() for size in weight_shapes(shape_from(load_settings(recipe), vocabulary)).values())
    assert count + 2 * 768 * (recipe == "roberta-base") == parameters


@pytest.mark.parametrize("length", [3, 5, 6, 40])
def test_local_layers_and_gates_count_by_their_work(length):
    work, place = Work(tokens=2 * length, targets=0, pairs=2 * length**2), torch.arange(length)
    hidden_pairs = 2 * int(((place[:, None] - place).abs() > 5).sum())
    plain, local, gated = (
        pretraining_flops(replace(BASE, **switch), "mlm", work) for switch in ({}, {"window": 5}, {"mlp": "geglu"})
    )
    assert plain - local == 12 * BASE.hidden * hidden_pairs  # in the one local layer
    assert gated - plain == 6 * BASE.layers * work.tokens * BASE.hidden * BASE.intermediate


def pairs_for(shape, tokenizer, seq_len=80):
    examples = Examples.of([("babu badu", "bafu"), ("debu " * 30, "bagu balu " * 20)], np.array([2, 0], np.int32))
    return to_batch(encode(examples, tokenizer, seq_len, shape.pairs), np.arange(2))


@pytest.mark.parametrize("is_filled", [False, True])
def test_mean_pooling_and_its_head_are_the_textbooks(is_filled, corpus):
    shape = replace(MODERN, pooling="mean", pooler="gelu_norm")
    model, batch = make_classifier(["mlm"], shape=shape), pairs_for(shape, corpus.tokenizer)
    loss, grads = backward(model, filled(batch, 80) if is_filled else batch)

    w = leaves(member_of(model.state_dict(), 0))
    x = torch.stack([states.mean(0) for states in each_sequences_states(w, shape, "mlm", batch)])
    logits = dense(w, "classifier", norm(w, "pooler_norm", F.gelu(dense(w, "pooler", x)), shape))
    expected = F.cross_entropy(logits, torch.tensor([2, 0]))
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(member_of(grads, 0), {name: weight.grad for name, weight in w.items()}, 1e-4)


def test_only_one_kind_of_pooler_drops_its_input(corpus):
    def dropped_columns(pooler):
        shape = replace(SHAPE, pooler=pooler)
        batch = to_batch(encode(Examples.of([("babu",)], np.ones(1, np.int32)), corpus.tokenizer, 80), np.arange(1))
        grad = backward(make_classifier(["mlm"], noise=Noise(0.5), shape=shape), batch)[1]["members.0.pooler.weight"]
        return int((~grad.any(0)).sum())

    assert (dropped_columns("tanh"), 8 < dropped_columns("dropout_tanh") < 24) == (0, True)


def test_a_pair_with_two_separators_and_one_segment(corpus):
    tokenizer = corpus.tokenizer
    batch = pairs_for(replace(SHAPE, separators=2, segments=1), tokenizer, seq_len=20)
    first, second = tokenizer.encode(["babu badu", "bafu"])
    expected = [tokenizer.cls, *first, tokenizer.sep, tokenizer.sep, *second, tokenizer.sep]
    assert batch.tokens[: batch.cu_seqlens[1]].tolist() == expected
    assert (np.diff(batch.cu_seqlens)[1], batch.segments.any()) == (20, False)
