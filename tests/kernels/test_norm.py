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


def add_to_stream(lengths, width, rate):
    def case(ops, inputs):
        x, grad = (inputs.activation(sum(lengths), width) for _ in range(2))
        stream, stream_grad = (inputs.parameter(sum(lengths), width) for _ in range(2))
        bias, norm = inputs.parameter(width), inputs.norm(width)
        out, saved = ops.stream_norm(x, bias, stream, norm, inputs.packing(lengths), dropout(rate))
        added = stream.clone()
        stream.zero_()  # later blocks change it before backward
        again = ops.stream_norm_result(saved)
        return out, again, added, ops.stream_norm_backward(grad, stream_grad, saved), stream_grad, grad

    return case


@pytest.mark.parametrize(("lengths", "width", "rate"), [([1], 8, 0.0), ([2, 35], 100, 0.3), ([70, 1], 768, 0.0)])
def test_stream_norm(subject, lengths, width, rate):
    subject.check(add_to_stream(lengths, width, rate))


def large_stream(width):
    """At 40,000 fp16 steps by 32, and a square overflows. The second column's sum is beyond fp16 altogether."""

    def case(ops, inputs):
        x, grad = inputs.activation(5, width), inputs.activation(5, width)
        stream, stream_grad = inputs.parameter(5, width, std=3000.0), inputs.parameter(5, width, std=1e-4)
        stream[:, :2], x[:, 1] = 40_000.0, 32_768.0
        bias, norm = inputs.parameter(width), inputs.norm(width)
        wanted = stream.double() + x + bias
        out, saved = ops.stream_norm(x, bias, stream, norm, inputs.packing([5]), dropout(0.0))
        assert (stream - wanted).abs().max() <= 2**-7  # a unit in fp32's last place
        return out, ops.stream_norm_backward(grad, stream_grad, saved), stream_grad

    return case


def test_a_stream_of_40000_keeps_what_16_bits_would_lose(subject):
    subject.check(large_stream(40))
