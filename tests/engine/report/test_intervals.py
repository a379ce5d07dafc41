import math

import numpy as np
import pytest
from scipy.stats import t as student
from scipy.stats import ttest_1samp

from paribus.engine.report.intervals import gap_of
from paribus.engine.report.score import Score, mean_over_replicates, mean_over_tasks


def score(by_seed, resamples=(0, 0), best=0):
    """All seeds have the same luck with the examples."""
    luck = np.subtract(resamples, np.mean(resamples))
    return Score(by_seed, best, [np.add.outer(by_seed, [0, *luck])])


def ends(gap):
    return gap.difference, gap.low, gap.high


def test_a_gap_pairs_the_resamples_and_counts_the_seeds_of_both():
    half = 1.959964 * 1  # the resamples differ by 9 and 11
    assert ends(score([60], [50, 70]).less(score([50], [41, 59]))) == pytest.approx((10, 10 - half, 10 + half))
    half = student.ppf(0.975, 2) * math.sqrt(2)  # each mean has a variance of 1, and one degree of freedom
    assert ends(score([49, 51]).less(score([59, 61]))) == pytest.approx((-10, -10 - half, -10 + half))


def test_the_variances_add_and_share_their_degrees_of_freedom():
    gap = score([-1, 0, 1, 0, 0], [-1, 1]).less(score([0]))  # variances of 0.1 with 4 degrees, and of 1
    assert gap.high == pytest.approx(student.ppf(0.975, 4 * 11**2) * math.sqrt(1.1))


def test_replicates_pair_up_by_seed_and_others_do_not():
    first, second = [50.0, 61.0, 73.0], [49.0, 59.0, 69.0]

    def pooled(values, seeds):
        return mean_over_replicates({seed: score([x - 1, x + 1]) for seed, x in zip(seeds, values, strict=True)})

    gap, paired = pooled(first, "abc").less(pooled(second, "abc")), ttest_1samp(np.subtract(first, second), 0)
    assert (gap.low, gap.high, gap.p) == pytest.approx((*paired.confidence_interval(), paired.pvalue))
    assert pooled(first, "abc").less(pooled(second, "abd")).low < -20


def test_a_lone_seed_is_taken_to_vary_as_the_others_do():
    three = mean_over_replicates({seed: score([x]) for seed, x in zip("abc", [49, 50, 51], strict=True)})
    half = student.ppf(0.975, 2) * math.sqrt(1 + 1 / 3)  # the interval for a fourth draw
    assert (three.less(score([50])).high, score([50]).less(three).low) == pytest.approx((half, -half))


def test_the_average_goes_seed_by_seed_and_its_interval_takes_the_tasks_as_independent():
    average = mean_over_tasks([score([10, 14], [1, 3], best=20), score([34, 30], [5, 9], best=40)])
    assert (average.by_seed, average.deviation, average.best) == ([22, 22], 0, 30)
    half = student.ppf(0.975, 2) * math.sqrt(2)  # halving a task's mean leaves it a variance of 1
    assert ends(average.less(score([20], [3, 6]))) == pytest.approx((2, 2 - half, 2 + half))
    uneven = mean_over_tasks([score([10, 14]), score([30])])
    assert (uneven.mean, uneven.deviation) == (21, None)


def test_an_interval_excludes_zero_just_when_p_is_below_five_percent():
    rng = np.random.default_rng(0)
    gaps = [gap_of([rng.normal(size=(3, 1)) + rng.normal(1, 0.5, size=(1, 50))]) for _ in range(300)]
    assert [gap.p < 0.05 for gap in gaps] == [gap.low > 0 or gap.high < 0 for gap in gaps]
    assert 0 < sum(gap.p < 0.05 for gap in gaps) < 300


def coverage(seeds, pretraining, finetuning, examples, per_run, trials=2500, size=60):
    """Two systems that are truly equal, each with 2 fine-tuning runs a pre-training seed, on `size` examples.

    The noises are deviations of a system's mean. That of `examples` is the same in all its runs, and `per_run` is not.
    """
    rng = np.random.default_rng(
        [seeds, *np.round(np.multiply([pretraining, finetuning, examples, per_run], 10)).astype(int)]
    )
    weights = np.column_stack([np.ones(size), rng.multinomial(size, np.full(size, 1 / size), 300).T]) / size
    values = (
        rng.normal(0, pretraining, (trials, 2, seeds, 1, 1))
        + rng.normal(0, finetuning, (trials, 2, seeds, 2, 1))
        + rng.normal(0, examples * size**0.5, (trials, 2, 1, 1, size))
        + rng.normal(0, per_run * size**0.5, (trials, 2, seeds, 2, size))
    )
    gaps = (gap_of([(first - second) @ weights]) for first, second in values.mean(3))
    return np.mean([gap.low <= 0 <= gap.high for gap in gaps])


NOISES = [(0, 0, 1, 0), (0.5, 0.5, 1, 0.5), (1, 1, 1, 1), (4, 1, 1, 1), (1, 0, 0, 0), (0, 1, 0.5, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [2, 3, 4, 5])
def test_intervals_cover_the_truth_93_to_97_times_in_100(seeds):
    found = [coverage(seeds, *noises) for noises in NOISES]
    assert 0.93 <= min(found) <= max(found) <= 0.97, found
