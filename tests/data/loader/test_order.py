import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.loader.order import deal, shuffled


@given(st.integers(1, 3000), st.integers(0, 2**64), st.integers(0, 10**9))
def test_every_epoch_is_a_permutation(size, seed, epoch):
    assert sorted(shuffled(epoch * size + np.arange(size), size, seed)) == list(range(size))


def test_epochs_and_seeds_have_unrelated_orders():
    size = 10_000
    orders = [*shuffled(np.arange(2 * size), size, 0).reshape(2, size), shuffled(np.arange(size), size, 1)]
    correlations = np.corrcoef([np.arange(size), *orders, np.roll(orders[0], 1)])
    assert np.abs(correlations - np.eye(5)).max() < 0.04


def test_a_sequence_is_equally_likely_in_every_place():
    size, epochs = 7, 20_000
    orders = shuffled(np.arange(size * epochs), size, 3).reshape(epochs, size)
    shares = np.array([np.bincount(place) for place in orders.T]) / epochs
    assert np.abs(shares - 1 / size).max() < 0.01


def test_a_huge_corpus_is_shuffled_across_its_whole_range():
    size = 10**12
    rows = shuffled(np.arange(4000), size, 0)
    assert np.abs(np.bincount(rows * 4 // size) - 1000).max() < 100


@given(st.lists(st.integers(3, 512), min_size=1, max_size=300), st.integers(1, 9))
def test_dealing_evens_out_counts_and_tokens(lengths, hands):
    dealt = deal(np.array(lengths), hands)
    assert np.ptp(np.bincount(dealt, minlength=hands)) <= 1
    assert np.ptp(np.bincount(dealt, lengths, minlength=hands)) <= max(lengths)


def test_dealing_turns_back_so_that_the_first_hand_does_not_always_get_the_longest():
    lengths = np.arange(1, 13)
    assert np.bincount(deal(lengths, 3), weights=lengths).tolist() == [26, 26, 26]
