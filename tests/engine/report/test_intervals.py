import math

import numpy as np
import pytest

from paribus.engine.report.intervals import margin


def test_the_variances_add_and_share_their_degrees_of_freedom():
    examples, seeds = np.array([-1.0, 1.0]), [[0, 2], [5]]  # each gives a variance of 1; that is 2² / 1 degrees
    assert margin(examples, seeds) == pytest.approx(2.7764 * math.sqrt(2), rel=1e-4)


def test_intervals_cover_when_seeds_are_all_that_differs():
    trials = np.random.default_rng(0).normal(size=(1000, 2, 3))
    false = [abs(first.mean() - second.mean()) > margin(np.zeros(1), [first, second]) for first, second in trials]
    assert 0.02 < np.mean(false) < 0.06
