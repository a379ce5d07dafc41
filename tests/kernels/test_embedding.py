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


def embed_with(has_positions, has_segments, width, rate):
    def case(ops, inputs):
        sizes = 20, 9 * has_positions, 2 * has_segments
        tables, grads = (Tables(*(inputs.parameter(rows, width) if rows else None for rows in sizes)) for _ in range(2))
        tokens, segments, packing = inputs.ids(12, 20), inputs.ids(12, 2), inputs.packing([9, 3])
        out, saved = ops.embedding(tokens, segments, tables, inputs.norm(width), packing, dropout(rate), inputs.dtype)
        return out, ops.embedding_backward(inputs.activation(12, width), saved, grads), grads.present()

    return case


@pytest.mark.parametrize(("has_positions", "has_segments"), [(False, False), (False, True), (True, False)])
def test_an_absent_table_is_left_out(subject, has_positions, has_segments):
    subject.check(embed_with(has_positions, has_segments, 20, 0.3))
