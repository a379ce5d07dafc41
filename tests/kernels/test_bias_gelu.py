import pytest
import torch


@pytest.mark.parametrize(("rows", "width"), [(1, 8), (37, 100), (130, 1040)])
@pytest.mark.parametrize("std", [1.0, 30.0])
def test_matches_reference(subject, rows, width, std):
    def case(ops, inputs):
        x, bias, grad = inputs.activation(rows, width, std=std), inputs.parameter(width), inputs.activation(rows, width)
        out, saved = ops.bias_gelu(x, bias)
        before = x.clone()
        again, sums = ops.bias_gelu_backward(grad, saved)
        assert torch.equal(again, out)
        return out, sums, grad, before

    subject.check(case)
