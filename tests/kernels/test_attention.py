import pytest
import torch

from paribus.kernels.check.samples import pack
from paribus.kernels.contract.dropout import NO_DROPOUT
from paribus.kernels.contract.mask import BIDIRECTIONAL, CAUSAL, NAMED_MASKS, REVERSE, UNBOUNDED, Mask
from tests.support.ops import dropout

masks = pytest.mark.parametrize("mask", NAMED_MASKS.values(), ids=NAMED_MASKS)


# Sequences that start and end inside, at and across tiles of 32, 64 and 128, each with its own prefix and direction.
RAGGED, PREFIXES = [1, 33, 0, 64, 161, 130], [1, -7, 5, 64, 70, -97]


def on(device, mask):
    """A list of prefixes becomes a tensor."""
    prefix, window = mask
    return Mask(prefix if isinstance(prefix, int) else torch.tensor(prefix, dtype=torch.int32, device=device), window)


def attend(lengths, heads, size, mask, rate, std=1.0):
    def case(ops, inputs):
        qkv = inputs.activation(sum(lengths), 3 * heads * size, std=std)
        grad = inputs.activation(sum(lengths), heads * size)
        context, saved = ops.attention(qkv, heads, on(qkv.device, mask), inputs.packing(lengths), dropout(rate))
        qkv_grad, sums = ops.attention_backward(grad, saved)
        return context, qkv_grad.view(-1, 3, heads * size).transpose(0, 1).contiguous(), sums

    return case


@masks
@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_lengths_around_tile_edges(subject, mask, rate):
    subject.check(attend([1, 2, 31, 33, 63, 64, 65, 129], 1, 64, mask, rate))


@pytest.mark.parametrize("window", [UNBOUNDED, 0, 20, 64])
def test_each_sequence_has_its_own_prefix_and_direction(subject, window):
    subject.check(attend(RAGGED, 1, 16, Mask(PREFIXES, window), 0.1))


@pytest.mark.parametrize("prefix", [UNBOUNDED, -1, 200])
def test_a_window_with_whole_tiles_inside_it(subject, prefix):
    subject.check(attend([330], 1, 16, Mask(prefix, 135), 0.1))


@pytest.mark.parametrize(
    ("mask", "rows"),
    [
        (Mask(2), "11000 11000 11100 11110 11111"),
        (Mask(-3), "11111 01111 00111 00111 00111"),
        (Mask(UNBOUNDED, 1), "11000 11100 01110 00111 00011"),
        (Mask(4, 2), "11100 11110 11110 01110 00111"),
        (Mask(-1, 1), "11000 01100 00110 00011 00001"),
    ],
)
def test_the_rule_by_hand(subject, mask, rows):
    """With equal scores, and a feature of its own in each value, the context shows which keys were seen."""
    qkv = torch.cat([torch.zeros(5, 16), torch.eye(5, 8)], 1).to(subject.device, subject.dtype)
    context, _ = subject.ops.attention(qkv, 1, mask, pack([5], subject.device), NO_DROPOUT)
    assert ["".join(str(int(x > 0)) for x in row[:5]) for row in context.tolist()] == rows.split()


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
    first, last = {BIDIRECTIONAL: (9, 78), CAUSAL: (changed, 78), REVERSE: (9, changed)}[mask]
    assert (moved[0], moved[-1]) == (first, last)


def poisoned_far_away(ops, inputs, mask):
    """A tile that was computed and then masked would spread the NaN, since 0 * NaN is NaN."""
    qkv, grad = inputs.activation(400, 3 * 64), inputs.activation(400, 64)
    for x in (qkv, grad):
        x[[0, -1]] = torch.nan
    context, saved = ops.attention(qkv, 1, mask, inputs.packing([400]), dropout(0.1))
    return torch.cat([context, ops.attention_backward(grad, saved)[0]], 1).isnan().any(1)


@pytest.mark.parametrize("prefix", [UNBOUNDED, -1])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_tiles_beyond_the_window_are_skipped(subject, prefix):
    if subject.name != "reference":
        is_nan = poisoned_far_away(subject.ops, subject.inputs(), Mask(prefix, 8))
        assert (is_nan[0], is_nan[-1], is_nan[192:256].any()) == (True, True, False)


def test_a_sequence_gives_the_same_bits_wherever_it_lies(subject):
    qkv = subject.inputs().activation(50, 3 * 64)
    alone, _ = subject.ops.attention(qkv[13:], 2, CAUSAL, pack([37], subject.device, [7]), dropout(0.5))
    packed, _ = subject.ops.attention(qkv, 2, CAUSAL, pack([13, 37], subject.device, [5, 7]), dropout(0.5))
    assert torch.equal(alone, packed[13:])
