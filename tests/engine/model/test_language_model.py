import gc
import weakref
from dataclasses import replace

import pytest
import torch

from paribus.data.loader.batches import Batch
from paribus.data.tokenizer.vocabulary import Vocabulary
from paribus.engine.model import head
from paribus.engine.model.block import Block
from paribus.engine.model.compute import Backward
from paribus.engine.model.head import HeadTargets
from paribus.engine.model.inputs import Rows, to_device
from paribus.engine.model.noise import Noise
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import hash_weights
from paribus.kernels import cpu
from tests.support import models
from tests.support.models import CPU, OBJECTIVES, SHAPE, backward, gradients, initial_weights, make_model, random_batch
from tests.support.ops import assert_near, poisoned_memory

objectives = pytest.mark.parametrize("objective", OBJECTIVES)
NOISE = Noise(0.1, 0.2, seed=5)


def assert_same_gradients(actual, expected, tolerance):
    for name in expected:
        assert_near(actual[name], expected[name], tolerance, name)


@objectives
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_loss_and_every_gradient_match_transformers(objective, backend):
    batch = random_batch(objective)
    loss, grads = backward(make_model(objective, backend), batch)

    twin = models.transformers_twin(objective, models.rough_weights())
    expected = models.transformers_loss(twin, objective, [batch])
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(grads, models.in_our_names(gradients(twin), grads), 1e-4)


@objectives
@pytest.mark.parametrize(
    ("backend", "dtype", "tolerance"),
    [
        ("cpu", torch.float32, 1e-4),
        ("cpu", torch.bfloat16, 2**-3),
        ("reference", torch.float16, 2**-6),
        ("triton", torch.float32, 1e-4),
        ("triton", torch.float16, 2**-6),
    ],
)
def test_backends_agree_with_dropout_on(objective, backend, dtype, tolerance):
    batch = random_batch(objective)
    expected_loss, expected = backward(make_model(objective, "reference", noise=NOISE), batch)
    with poisoned_memory():
        loss, grads = backward(make_model(objective, backend, dtype, NOISE), batch)
    assert loss == pytest.approx(expected_loss, rel=tolerance / 10)
    assert {grad.dtype for grad in grads.values()} == {torch.float32}
    assert_same_gradients(grads, expected, tolerance)


@objectives
def test_leaving_other_rows_out_of_the_last_block_changes_nothing_with_dropout_on(objective):
    batch, model = random_batch(objective), make_model(objective, "cpu", noise=NOISE)
    loss, grads = backward(make_model(objective, "cpu", noise=NOISE), batch)

    inputs, tape, how = to_device(batch, CPU), [], Backward(torch.tensor(1 / len(batch.targets)))
    rows = Rows(inputs.target_rows, inputs.packing)
    expected, grad = model.head.loss_and_grad(
        rows.take(model.encoder(inputs, None, tape)), HeadTargets(inputs.targets), how
    )
    model.encoder.backward(rows.spread(grad), tape, how)
    assert loss == pytest.approx(expected.item() / len(batch.targets), rel=1e-6)
    assert_same_gradients(grads, gradients(model), 1e-5)


@objectives
@pytest.mark.parametrize("backend", ["cpu", "reference", "triton"])
def test_a_token_reaches_only_what_its_objective_allows(objective, backend):
    model = make_model(objective, backend).eval()
    batch = Batch.of([[7] * 5, list(range(5, 75)), [9] * 3])
    before = model.logits(to_device(batch, model.head.bias.device))
    batch.tokens[40] = 100
    after = model.logits(to_device(batch, model.head.bias.device))
    moved = (before != after).any(1).nonzero().flatten().tolist()
    assert moved == list({"mlm": range(5, 75), "l2r": range(40, 75), "r2l": range(5, 41)}[objective])


def test_chunking_the_head_changes_nothing(monkeypatch):
    batch = random_batch("l2r")
    expected_loss, expected = backward(make_model("l2r"), batch)
    monkeypatch.setattr(head, "MAX_LOGITS", 10 * SHAPE.vocabulary)
    loss, grads = backward(make_model("l2r"), batch)
    assert loss == pytest.approx(expected_loss, rel=1e-6)
    assert_same_gradients(grads, expected, 1e-5)


@pytest.mark.parametrize("backend", ["cpu", "reference", "triton"])
def test_a_first_micro_batch_replaces_the_gradients_and_a_later_one_adds(backend):
    batch, model = random_batch("mlm", [9, 23]), make_model("mlm", backend)
    once = backward(model, batch, scale=0.5)[1]
    assert_same_gradients(backward(model, batch, scale=1.0, adds=True)[1], {k: 3 * x for k, x in once.items()}, 1e-5)
    assert_same_gradients(backward(model, batch, scale=0.5)[1], once, 0)


@pytest.mark.parametrize("shape", [SHAPE, Shape(67, layers=2, hidden=9, heads=3, intermediate=5, positions=80)])
def test_gradients_stay_in_their_places_and_are_final_when_they_are_said_to_be(shape):
    model, said = make_model("l2r", shape=shape), []
    flat, batch = model.compute.flat, random_batch("l2r", vocabulary=Vocabulary(shape.vocabulary, 2, 3, 4))
    model(to_device(batch, CPU), Backward(torch.tensor(1.0), False, lambda end: said.append(flat.grads[:end].clone())))
    assert [0 < len(part) <= flat.dense_end for part in said] == [True, True]
    assert all(torch.equal(part, flat.grads[: len(part)]) for part in said)
    for parameter in model.parameters():
        assert parameter.grad.any()
        parameter.grad.zero_()
    assert not flat.grads.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("lengths", [[9, 23], [70] * 3], ids=["all fit", "some fit"])
def test_activations_in_the_gradients_memory_change_no_bit(dtype, lengths, monkeypatch):
    shape, outs = replace(SHAPE, layers=3, hidden=64, intermediate=128), []
    monkeypatch.setattr(cpu, "linear", lambda *given, linear=cpu.linear: outs.extend(given[3:]) or linear(*given))

    def two_micro_batches():
        model = make_model("l2r", "cpu", dtype, NOISE, shape)
        return [backward(model, random_batch("l2r", lengths), adds=adds) for adds in (False, True)]

    lent = two_micro_batches()
    assert 0 < sum(out is not None for out in outs) <= 2 * 4
    monkeypatch.setattr(Block, "spare", None)
    torch.testing.assert_close(lent, two_micro_batches(), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["cpu", "reference", "triton"])
def test_no_targets_give_zero_loss_and_zero_gradients(backend):
    loss, grads = backward(make_model("mlm", backend, noise=NOISE), Batch.idle(), scale=1.0)
    assert loss == 0
    assert not any(grad.any() for grad in grads.values())


def test_dropout_differs_by_seed_model_and_sample_and_is_off_in_evaluation():
    def loss(noise=NOISE, first_sample=0, training=True):
        batch = random_batch("l2r", [30], samples=torch.arange(first_sample, first_sample + 1).numpy())
        return make_model("l2r", noise=noise).train(training)(to_device(batch, CPU)).item()

    variants = [loss(), loss(Noise(0.1, 0.2, seed=6)), loss(Noise(0.1, 0.2, seed=5, model=1)), loss(first_sample=1)]
    assert len({*variants, loss(training=False)}) == 5
    assert loss() == variants[0]
    assert loss(training=False) == loss(Noise())


def test_every_use_of_dropout_has_its_own_site():
    sites = [NOISE.embedding().site] + [dropout.site for layer in range(24) for dropout in NOISE.block(layer)]
    assert len(set(sites)) == 73


def test_activations_are_freed_by_backward_without_the_garbage_collector(monkeypatch):
    model, seen = make_model("mlm"), []
    bias_gelu = model.head.compute.ops.bias_gelu
    monkeypatch.setattr(
        model.head.compute.ops, "bias_gelu", lambda x, b: seen.append(weakref.ref(x)) or bias_gelu(x, b)
    )
    gc.disable()
    try:
        backward(model, random_batch("mlm"))
        assert [reference() for reference in seen] == [None] * 3
    finally:
        gc.enable()


def test_initial_weights_follow_bert_and_the_seed():
    weights = initial_weights(SHAPE, 1)
    assert weights["encoder.embedding.word"].std().item() == pytest.approx(0.02, rel=0.05)
    assert (weights["head.norm.weight"] == 1).all()
    assert not weights["encoder.blocks.0.qkv.bias"].any()
    assert not torch.equal(weights["encoder.blocks.0.up.weight"], weights["encoder.blocks.1.up.weight"])
    assert hash_weights(weights) == hash_weights(initial_weights(SHAPE, 1)) != hash_weights(initial_weights(SHAPE, 2))
