import pytest
import torch


def test_is_accurate_over_many_elements(subject):
    grads = [subject.inputs().parameter(*shape) for shape in [(1,), (77,), (300, 1001)]]
    expected = torch.cat([grad.flatten() for grad in grads]).double().norm()
    assert subject.ops.gradient_norm(grads).item() == pytest.approx(expected.item(), rel=1e-6)


@pytest.mark.parametrize("bad", [torch.inf, -torch.inf, torch.nan])
def test_shows_overflow(subject, bad):
    grads = [subject.inputs().parameter(100), subject.inputs().parameter(37)]
    grads[1][36] = bad
    assert not subject.ops.gradient_norm(grads).isfinite()
