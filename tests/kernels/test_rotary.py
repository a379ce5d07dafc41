import pytest


def rotate(lengths, heads, size):
    def case(ops, inputs):
        qkv, grad = (inputs.activation(sum(lengths), 3 * heads * size) for _ in range(2))
        turns, positions = inputs.turns(max(lengths), size), inputs.packing(lengths).positions
        ops.rotary(qkv, turns, positions)
        return qkv, ops.rotary_backward(grad, turns, positions), grad, turns

    return case


@pytest.mark.parametrize(("lengths", "heads", "size"), [([2], 1, 2), ([2, 35], 3, 26), ([70, 1, 12], 5, 64)])
def test_matches_reference(subject, lengths, heads, size):
    subject.check(rotate(lengths, heads, size))
