import pytest
import torch


def gate(rows, width, std=1.0):
    def case(ops, inputs):
        x, bias = inputs.activation(rows, 2 * width, std=std), inputs.parameter(2 * width)
        out, saved = ops.bias_geglu(x, bias)
        x_grad, again, sums = ops.bias_geglu_backward(inputs.activation(rows, width), saved)
        assert torch.equal(again, out)
        return out, x_grad, sums, bias

    return case


@pytest.mark.parametrize(("rows", "width", "std"), [(1, 1, 1.0), (37, 101, 30.0), (70, 272, 1.0)])
def test_matches_reference(subject, rows, width, std):
    subject.check(gate(rows, width, std))
