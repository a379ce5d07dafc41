import pytest

from tests.support.ops import dropout

shapes = pytest.mark.parametrize(("lengths", "width"), [([1], 8), ([2, 35], 100), ([70, 1, 12], 768)])


@shapes
@pytest.mark.parametrize(("rate", "eps"), [(0.0, 0.1), (0.3, 1e-12)])
def test_residual_norm(subject, lengths, width, rate, eps):
    def case(ops, inputs):
        x, residual, grad = (inputs.activation(sum(lengths), width) for _ in range(3))
        bias, norm = inputs.parameter(width), inputs.norm(width)._replace(eps=eps)
        out, saved = ops.residual_norm(x, bias, residual, norm, inputs.packing(lengths), dropout(rate))
        grads = ops.residual_norm_backward(grad, saved)
        assert len({grads.x.data_ptr(), grads.residual.data_ptr(), grad.data_ptr()}) == 3
        return out, grads, residual, grad

    subject.check(case)


@shapes
@pytest.mark.parametrize(("mean", "eps"), [(0.0, 0.1), (20.0, 1e-12)])
def test_layer_norm(subject, lengths, width, mean, eps):
    def case(ops, inputs):
        x, grad = inputs.activation(sum(lengths), width, mean=mean), inputs.activation(sum(lengths), width)
        out, saved = ops.layer_norm(x, inputs.norm(width)._replace(eps=eps))
        return out, ops.layer_norm_backward(grad, saved), grad

    subject.check(case)
