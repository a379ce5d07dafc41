import pytest
import torch

from paribus.kernels.check.samples import pack
from paribus.kernels.contract.backend import Mask
from paribus.kernels.contract.dropout import NO_DROPOUT
from tests.support.ops import dropout

masks = pytest.mark.parametrize("mask", list(Mask), ids=lambda mask: mask.name.lower())


def attend(lengths, heads, size, mask, rate, std=1.0):
    def case(ops, inputs):
        qkv = inputs.activation(sum(lengths), 3 * heads * size, std=std)
        grad = inputs.activation(sum(lengths), heads * size)
        context, saved = ops.attention(qkv, heads, mask, inputs.packing(lengths), dropout(rate))
        qkv_grad, sums = ops.attention_backward(grad, saved)
        return context, qkv_grad.view(-1, 3, heads * size).transpose(0, 1).contiguous(), sums

    return case


@masks
@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_lengths_around_tile_edges(subject, mask, rate):
    subject.check(attend([1, 2, 31, 33, 63, 64, 65, 129], 1, 64, mask, rate))


@masks
def test_empty_sequences_are_passed_over(subject, mask):
    subject.check(attend([0, 70, 0, 3, 0, 0], 2, 16, mask, 0.1))


@masks
@pytest.mark.parametrize("size", [8, 26, 32, 128])
def test_head_sizes(subject, mask, size):
    subject.check(attend([5, 70], 2, size, mask, 0.1))


@masks
def test_large_scores_do_not_overflow(subject, mask):
    def case(ops, inputs):
        qkv = inputs.activation(70, 3 * 64, std=4.0)
        return ops.attention(qkv, 1, mask, inputs.packing([70]), NO_DROPOUT)[0]

    subject.check(case)


@masks
def test_a_query_sees_only_what_its_mask_allows(subject, mask):
    lengths, changed = [9, 70, 5], 9 + 40
    packing = pack(lengths, subject.device)
    qkv = subject.inputs().activation(sum(lengths), 3 * 32)
    before, _ = subject.ops.attention(qkv, 1, mask, packing, dropout(0.0))
    qkv[changed] += 1
    after, _ = subject.ops.attention(qkv, 1, mask, packing, dropout(0.0))

    moved = (before != after).any(1).nonzero().flatten().tolist()
    first, last = {Mask.BIDIRECTIONAL: (9, 78), Mask.CAUSAL: (changed, 78), Mask.REVERSE: (9, changed)}[mask]
    assert (moved[0], moved[-1]) == (first, last)


def test_a_sequence_gives_the_same_bits_wherever_it_lies(subject):
    qkv = subject.inputs().activation(50, 3 * 64)
    alone, _ = subject.ops.attention(qkv[13:], 2, Mask.CAUSAL, pack([37], subject.device, [7]), dropout(0.5))
    packed, _ = subject.ops.attention(qkv, 2, Mask.CAUSAL, pack([13, 37], subject.device, [5, 7]), dropout(0.5))
    assert torch.equal(alone, packed[13:])
