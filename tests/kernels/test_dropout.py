"""The generator's statistics, on the reference. The op suite holds the other backends to its bits."""

from itertools import product

import pytest
import torch

from paribus.kernels.contract.dropout import MIX_1, MIX_2, PATCH, STEP, WEYL, Dropout, mix64, site_key
from paribus.kernels.reference.dropout import keep

SIZE = 512
FOUR_SIGMA = 4 / SIZE  # of a correlation over SIZE * SIZE pairs


both_kinds = pytest.mark.parametrize("patch", [0, PATCH], ids=["features", "scores"])


def mask(patch, rate=0.1, site=0, head=0, key=0):
    stream, places = (Dropout(rate, site_key(site)), torch.tensor(head), torch.tensor(key)), torch.arange(SIZE)
    return keep(*stream, places[:, None], places, patch).double()


def correlation(a, b):
    return torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1].abs().item()


def test_the_reference_follows_the_written_specification():
    dropout, head, key, row = Dropout(0.5, site_key(1, 2)), 11, -12345, 300
    stream, expected = mix64(mix64(dropout.site + head) ^ key), []
    for column in range(200):
        x = ((row * 65536 + column) * WEYL + stream) % 2**32
        x = (x ^ x >> 16 ^ stream >> 32) * MIX_1 % 2**32
        expected.append((x ^ x >> 15) * MIX_2 % 2**32 >= 2**31)
    assert keep(dropout, *map(torch.tensor, (head, key, row)), torch.arange(200)).tolist() == expected
    last = (x ^ x >> 15) * MIX_2 % 2**32  # a hash that equals the threshold is kept
    assert keep(Dropout(last / 2**32, dropout.site), *map(torch.tensor, (head, key, row, column)))


@both_kinds
@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_rate_and_spread_are_binomial(patch, rate):
    kept, variance = mask(patch, rate), rate * (1 - rate)
    assert kept.mean().item() == pytest.approx(1 - rate, abs=FOUR_SIGMA * variance**0.5)
    for axis in (0, 1):
        assert kept.sum(axis).var().item() == pytest.approx(SIZE * variance, rel=0.25)


@both_kinds
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_no_offset_is_correlated(patch, rate):
    kept = mask(patch, rate)
    spectrum = torch.fft.rfft2(kept - kept.mean()).abs().square()
    autocorrelation = torch.fft.irfft2(spectrum).flatten()
    assert (autocorrelation[1:] / autocorrelation[0]).abs().max() < 5.5 / SIZE  # the largest of 2^18 normals


@both_kinds
@pytest.mark.parametrize("other", [{"site": 1}, {"head": 1}, {"key": 1}, {"key": 2**32}, {"key": -(2**63)}], ids=str)
def test_streams_are_independent(patch, other):
    assert correlation(mask(patch), mask(patch, **other)) < FOUR_SIGMA


def test_a_patch_of_scores_follows_the_written_specification():
    dropout, stream = Dropout(0.5, site_key(1)), mix64(mix64(site_key(1) + 3) ^ 77)
    kept = keep(dropout, torch.tensor(3), torch.tensor(77), torch.arange(48)[:, None], torch.arange(48), PATCH)
    for row, column in product([0, 7, 16, 35], repeat=2):
        x = ((row * 65536 + column) * WEYL + stream) % 2**32
        x = (x ^ x >> 16 ^ stream >> 32) * MIX_1 % 2**32
        expected = [(x ^ x >> 15) * MIX_2 * STEP**steps % 2**32 >= 2**31 for steps in range(4)]
        assert kept[row::8, column::8][:2, :2].flatten().tolist() == expected


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_the_four_scores_of_a_patch_are_independent(rate):
    """Pairs that are not correlated would not show that. So count the 16 ways in which a patch can fall."""
    kept = torch.cat([mask(PATCH, rate, head=head) for head in range(8)]).long().view(-1, 2, 8, SIZE // 16, 2, 8)
    ways = 8 * kept[:, 0, ..., 0, :] + 4 * kept[:, 0, ..., 1, :] + 2 * kept[:, 1, ..., 0, :] + kept[:, 1, ..., 1, :]
    expected = ways.numel() * torch.tensor([(1 - rate) ** n * rate ** (4 - n) for n in map(int.bit_count, range(16))])
    assert ((ways.flatten().bincount() - expected) ** 2 / expected).sum() < 37.7  # chi-squared's 99.9th percentile


def test_site_keys_are_distinct_int64():
    keys = {site_key(seed, model, layer) for seed in range(50) for model in range(2) for layer in range(50)}
    assert len(keys) == 5000
    assert all(2**62 <= key < 2**63 - 2**16 for key in keys)
