import numpy as np
import pytest
import torch
import torch.nn.functional as F

from paribus.data.loader.batches import Batch
from paribus.data.tasks.example_batches import encode, to_batch
from paribus.data.tasks.examples import Examples
from paribus.engine.model.classifier import Classifier, TaskHead
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.huggingface.write import their_tensors
from paribus.engine.model.inputs import Rows, to_device
from paribus.engine.model.noise import Noise
from paribus.engine.model.weights import member_of
from paribus.kernels import cpu
from tests.support import models
from tests.support.models import CPU, SHAPE
from tests.support.ops import assert_near

TEXTS = [("babu badu", "bafu"), ("debu " * 30, "bagu balu " * 20), ("", "babu")]


def make_classifier(objectives, labels=("a", "b", "c"), combine=None, noise=Noise(), shape=SHAPE):  # noqa: B008
    model = Classifier(
        shape, objectives, TaskHead("task", 2, labels, None, combine), Compute(cpu, torch.float32), noise
    )
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        parameter.data[:] = 0.2 * torch.randn(parameter.shape, generator=generator) + name.endswith("norm.weight")
    return model


def make_batch(corpus, labels, rows=(0, 1, 2)):
    return to_batch(encode(Examples.of(TEXTS, labels), corpus.tokenizer, 80), np.array(rows))


def plain_pooled(weights, objective, batch):
    """A leaf copy of the member in Transformers, run on one sequence at a time."""
    from transformers import BertModel

    bert = BertModel(models.transformers_config(objective))
    bert.load_state_dict({k[5:]: v for k, v in their_tensors(weights).items() if k.startswith("bert.")})
    pooled = []
    for columns in np.split(np.stack([batch.tokens, batch.segments, batch.positions]), batch.cu_seqlens[1:-1], axis=1):
        columns = torch.from_numpy(columns).long()[:, None]
        tokens, segments, positions = columns.flip(2) if objective == "r2l" else columns
        hidden = bert(tokens, torch.ones_like(tokens), segments, positions).last_hidden_state
        pooled.append(bert.pooler(hidden[:, -1:]))
    return bert, torch.cat(pooled)


@pytest.mark.parametrize("combine", ["mixture", "concatenation"])
@pytest.mark.parametrize("regression", [False, True])
def test_elmo_matches_a_plain_version(combine, regression, corpus):
    labels = np.array([2, 0, 1], np.float32 if regression else np.int32)
    model, batch = (
        make_classifier(["l2r", "r2l"], () if regression else ("a", "b", "c"), combine),
        make_batch(corpus, labels),
    )
    loss, _ = models.backward(model, batch)

    weights = [member_of(model.state_dict(), index) for index in range(2)]
    berts, pooled = zip(*(plain_pooled(w, o, batch) for w, o in zip(weights, ["l2r", "r2l"], strict=True)), strict=True)
    heads = [{k: v.clone().requires_grad_() for k, v in w.items() if k.startswith("classifier")} for w in weights]
    if combine == "mixture":
        first, second = (F.linear(x, *head.values()) for x, head in zip(pooled, heads, strict=True))
        output = (first + second) / 2 if regression else (0.5 * first.softmax(1) + 0.5 * second.softmax(1)).log()
    else:
        wide = torch.cat([head["classifier.weight"] for head in heads], 1)
        output = F.linear(torch.cat(pooled, 1), wide, heads[0]["classifier.bias"])
        output = output if regression else output.log_softmax(1)
    targets = torch.from_numpy(labels)
    expected = F.mse_loss(output[:, 0], targets) if regression else F.nll_loss(output, targets.long())
    expected.backward()

    assert loss == pytest.approx(expected.item(), rel=1e-5)
    for index, (bert, head) in enumerate(zip(berts, heads, strict=True)):
        ours = member_of(models.gradients(model), index)
        theirs = {f"bert.{k}": v for k, v in models.gradients(bert).items()} | {k: v.grad for k, v in head.items()}
        for name, grad in models.in_our_names(theirs, ours).items():
            assert_near(ours[name], grad, 1e-4, name)


def test_the_mixture_stays_finite_when_both_members_are_sure_and_wrong(corpus):
    model = make_classifier(["l2r", "r2l"], combine="mixture")
    for member in model.members:
        member.classifier.bias.data[0] = 500
    loss, _ = models.backward(model, make_batch(corpus, np.ones(3, np.int32)), scale=1.0)
    assert 1400 < loss < 1600
    assert all(grad.isfinite().all() for grad in models.gradients(model).values())


@pytest.mark.parametrize("objective", models.OBJECTIVES)
def test_an_example_gives_the_same_alone_and_in_a_batch_and_every_token_counts(objective, corpus):
    model, batch = make_classifier([objective], noise=Noise(0.1, 0.1)), make_batch(corpus, None)
    together = model.outputs(to_device(batch, CPU))
    torch.testing.assert_close(model.outputs(to_device(make_batch(corpus, None, [1]), CPU))[0], together[1])
    for row in (0, batch.cu_seqlens[1] - 1):
        changed = make_batch(corpus, None)
        changed.tokens[row] = 50
        assert (model.outputs(to_device(changed, CPU)) != together).any(1).tolist() == [True, False, False]


@pytest.mark.parametrize("labels", [(), ("a", "b")])
def test_an_idle_rank_gives_zeros(labels):
    model = make_classifier(["l2r", "r2l"], labels, "mixture")
    assert models.backward(model, Batch.idle(), scale=1.0)[0] == 0
    assert not any(grad.any() for grad in models.gradients(model).values())


def test_leaving_rows_out_of_the_last_block_changes_nothing_under_dropout(corpus):
    encoders = [make_classifier(["mlm"], noise=Noise(0.3, 0.3)).members[0].encoder for _ in range(2)]
    inputs, tapes = to_device(make_batch(corpus, None), CPU), ([], [])
    rows = Rows(inputs.packing.cu_seqlens[1:] - 1, inputs.packing)
    few = encoders[0](inputs, rows, tapes[0])
    assert_near(few, rows.take(encoders[1](inputs, None, tapes[1])), 1e-5)
    grad = torch.randn(few.shape, generator=torch.Generator().manual_seed(0))
    for encoder, tape, each in zip(encoders, tapes, (grad, rows.spread(grad)), strict=True):
        encoder.backward(each, tape, Backward(torch.tensor(1.0)))
    for got, wanted in zip(*(models.gradients(encoder).values() for encoder in encoders), strict=True):
        assert_near(got, wanted, 1e-5)


def test_two_members_finish_their_gradients_in_the_order_in_which_they_lie(corpus):
    model, said = make_classifier(["l2r", "r2l"], combine="mixture"), []
    inputs, grads = to_device(make_batch(corpus, np.ones(3, np.int32)), CPU), model.compute.flat.grads
    model(inputs, Backward(torch.tensor(1.0), False, lambda end: said.append(grads[:end].clone())))
    assert len(said) == 4
    assert all(torch.equal(part, grads[: len(part)]) for part in said)


def test_two_members_drop_different_features_of_their_pooled_states(corpus):
    model, dropped = make_classifier(["mlm", "mlm"], combine="mixture", noise=Noise(0.5)), []
    for member in model.members:
        member.classifier.register_forward_pre_hook(lambda _, given: dropped.append(given[0] == 0))
    model.outputs(to_device(make_batch(corpus, np.array([2, 0, 1], np.int32)), CPU))
    first, second = dropped
    assert [0.3 < each.float().mean() < 0.7 for each in (first, second, first == second)] == [True] * 3
