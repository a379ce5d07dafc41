import pytest
import torch

from paribus.kernels.contract.backend import NO_TARGET

VOCABULARY, PADDED = 30522, 30528


@pytest.mark.parametrize(("rows", "words", "columns"), [(1, 2, 2), (37, 100, 128), (70, 1001, 1001), (3, 30522, 30528)])
@pytest.mark.parametrize("std", [1.0, 40.0])
def test_matches_reference(subject, rows, words, columns, std):
    def case(ops, inputs):
        logits = inputs.activation(rows, columns, std=std)
        logits[:, words:] = 1000.0
        targets = inputs.ids(rows, words)
        targets[0] = logits[0, :words].argmin()
        return ops.cross_entropy(logits, inputs.parameter(words), targets, inputs.scalar(0.37)), logits

    *_, grad = subject.check(case)
    assert not grad[:, words:].any()


def test_a_row_without_a_target_gets_zeros(subject):
    def case(ops, inputs):
        logits, targets = inputs.activation(5, 128), inputs.ids(5, 100)
        targets[::2] = NO_TARGET
        return ops.cross_entropy(logits, inputs.parameter(100), targets, inputs.scalar(1.0)), logits

    losses, _, grad = subject.check(case)
    assert (losses != 0).tolist() == grad.any(1).tolist() == [False, True, False, True, False]


def test_each_row_can_have_a_scale_of_its_own(subject):
    def case(ops, inputs):
        logits, scales = inputs.activation(70, 128), inputs.parameter(70)
        scales[::3] = 0
        return ops.cross_entropy(logits, inputs.parameter(100), inputs.ids(70, 100), scales), logits

    *_, grad = subject.check(case)
    assert grad.any(1).tolist() == [row % 3 > 0 for row in range(70)]


def test_a_multilingual_vocabulary(subject):
    def case(ops, inputs):
        logits = inputs.activation(2, 120064, std=3.0)
        return ops.cross_entropy(
            logits, inputs.parameter(120001), inputs.ids(2, 2) + 119999, inputs.scalar(1.0)
        ), logits

    subject.check(case)


def test_the_gradient_is_scaled_before_it_is_rounded(subject):
    """The loss scale exists to save probabilities that fp16 cannot hold. Rounded first, these would all be zero."""
    inputs, scale = subject.inputs(), 2.0**15
    logits, targets = inputs.activation(2, PADDED, std=0.5), inputs.ids(2, 1)
    logits[:, 1] = 22
    unlikely = logits[:, :VOCABULARY].double().softmax(1)[:, 2:].cpu()
    assert not unlikely.half().any()
    subject.ops.cross_entropy(logits, torch.zeros(VOCABULARY, device=subject.device), targets, inputs.scalar(scale))
    torch.testing.assert_close(logits[:, 2:VOCABULARY].double().cpu(), unlikely * scale, rtol=0.05, atol=0)


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_overflow_reaches_the_loss_and_the_gradient(subject, bad):
    inputs = subject.inputs()
    logits = inputs.activation(2, 64)
    logits[1, 5] = bad
    losses, sums = subject.ops.cross_entropy(logits, inputs.parameter(64), inputs.ids(2, 4), inputs.scalar(1.0))
    assert losses.isfinite().tolist() == [True, False]
    assert not sums.rows.isfinite().all()
