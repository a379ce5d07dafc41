import pytest
import torch

from paribus.kernels import reference
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.backend import CHUNK, Rule
from tests.support.ops import TOLERANCE, assert_near

rules = pytest.mark.parametrize("is_lamb", [False, True], ids=["adamw", "lamb"])


def test_the_norm_is_accurate_over_many_elements(subject):
    grads = subject.inputs().parameter(300_377)
    assert subject.ops.gradient_norm(grads).item() == pytest.approx(grads.double().norm().item(), rel=1e-6)


@pytest.mark.parametrize("bad", [torch.inf, -torch.inf, torch.nan])
def test_the_norm_shows_overflow(subject, bad):
    grads = subject.inputs().parameter(137)
    grads[136] = bad
    assert not subject.ops.gradient_norm(grads).isfinite()


def update(is_lamb, decay=0.3, matrices=(3, 1, 9, 2)):
    def case(ops, inputs):
        state, rule = inputs.flat_state(matrices, vectors=2), Rule((0.8, 0.95), 1e-3, decay, is_lamb)
        state.masters[3 * CHUNK : 4 * CHUNK] = 0  # a matrix with no norm, and one that is far smaller than the others
        state.masters[-4 * CHUNK : -2 * CHUNK] *= 0.1
        for updates in (1, 2):
            ops.update(state, rule, inputs.controls(rule, updates))
        if state.copies is not None:
            assert torch.equal(state.copies, state.masters.to(state.copies.dtype))
        return state[:4]

    return case


@rules
@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_matches_reference_as_closely_as_fp32_can(subject, is_lamb, decay):
    expected = update(is_lamb, decay)(reference, Samples(subject.dtype, "cpu", exact=True))
    for got, wanted in zip(subject.check(update(is_lamb, decay)), expected, strict=True):
        assert_near(got, wanted, TOLERANCE[torch.float32])


@rules
def test_a_skipped_update_changes_no_bit(subject, is_lamb):
    inputs, rule = subject.inputs(), Rule((0.9, 0.999), 1e-6, 0.01, is_lamb)
    state, before = inputs.flat_state([2]), subject.inputs().flat_state([2])
    state.grads.fill_(torch.nan)
    subject.ops.update(state, rule, inputs.controls(rule, updates=0, skips=True))
    torch.testing.assert_close(state._replace(grads=0), before._replace(grads=0), rtol=0, atol=0)


def test_the_reference_is_torchs_adamw_with_no_decay_on_vectors():
    inputs, rule = Samples(torch.float32, "cpu", exact=True), Rule((0.8, 0.95), 1e-3, 0.3, False)
    state = inputs.flat_state([1])
    matrix, vector = state.masters.clone().chunk(2)
    theirs = torch.optim.AdamW([{"params": [matrix]}, {"params": [vector], "weight_decay": 0}], 0.5, *rule[:3])
    state.means.zero_(), state.squares.zero_()
    for updates in (1, 2, 3):
        controls = inputs.controls(rule, updates)
        matrix.grad, vector.grad = (state.grads.normal_() * controls.factor).chunk(2)
        theirs.step()
        reference.update(state, rule, controls)
    torch.testing.assert_close(state.masters, torch.cat([matrix, vector]), rtol=1e-5, atol=1e-6)


def test_the_references_lamb_moves_each_matrix_by_the_rate_times_its_norm():
    inputs, rule = Samples(torch.float32, "cpu"), Rule((0.9, 0.999), 1e-6, 0.01, True)
    state = inputs.flat_state([2, 1])
    state.masters[: 2 * CHUNK] *= 7
    before = state.masters.clone()
    reference.update(state, rule, inputs.controls(rule, lr=0.01))
    for matrix in (slice(2 * CHUNK), slice(2 * CHUNK, 3 * CHUNK)):
        moved = (state.masters - before)[matrix].norm().item()
        assert moved == pytest.approx(0.01 * before[matrix].norm().item(), rel=1e-4)
