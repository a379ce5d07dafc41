import pytest
import torch


def gemms(rows, width, features, adding):
    def case(ops, inputs):
        x, weight, grad = (inputs.activation(*shape) for shape in [(rows, width), (features, width), (rows, features)])
        weight_grad = inputs.parameter(features, width, mean=0 if adding else torch.nan)
        ops.linear_weight_grad(grad, x, weight_grad, adding)
        return (
            ops.linear(x, weight, inputs.activation(features) if adding else None),
            ops.linear_input_grad(grad, weight, inputs.activation(rows, width) if adding else None),
            weight_grad,
        )

    return case


@pytest.mark.parametrize("sizes", [(1, 8, 8), (37, 100, 24), (300, 64, 1040)], ids=str)
@pytest.mark.parametrize("adding", [False, True])
def test_matches_reference(subject, sizes, adding):
    results = subject.check(gemms(*sizes, adding))
    assert [result.dtype for result in results] == [subject.dtype, subject.dtype, torch.float32]
