import pytest


@pytest.mark.parametrize(("rows", "width"), [(1, 8), (37, 100), (130, 1040)])
@pytest.mark.parametrize("std", [1.0, 30.0])
def test_matches_reference(subject, rows, width, std):
    def case(ops, inputs):
        x, bias, grad = inputs.activation(rows, width, std=std), inputs.parameter(width), inputs.activation(rows, width)
        return ops.bias_gelu(x, bias), ops.bias_gelu_backward(grad, x, bias), grad, x

    subject.check(case)
