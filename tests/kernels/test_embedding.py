import pytest

from paribus.kernels.contract.backend import Tables
from tests.support.ops import dropout


@pytest.mark.parametrize(("lengths", "width", "words"), [([1], 8, 3), ([2, 70, 35], 100, 2), ([33, 1, 9], 768, 60)])
@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_matches_reference(subject, lengths, width, words, rate):
    def case(ops, inputs):
        rows = sum(lengths)
        tables = Tables(*(inputs.parameter(count, width, std=0.02) for count in (words, 72, 2)))
        tokens, segments, packing = inputs.ids(rows, words), inputs.ids(rows, 2), inputs.packing(lengths)
        out, saved = ops.embedding(tokens, segments, tables, inputs.norm(width), packing, dropout(rate), inputs.dtype)
        grad, grads = inputs.activation(rows, width), Tables(*(inputs.parameter(*x.shape, std=30.0) for x in tables))
        return out, ops.embedding_backward(grad, saved, grads), grads, grad

    subject.check(case)
