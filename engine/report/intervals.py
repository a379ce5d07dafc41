"""Intervals for differences, from the luck of dev examples and of seeds.

Examples are resampled. Seeds are too few for that: with three, such a 95% interval misses one time in five.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from paribus.engine.report.bootstrap import Floats

LEVEL = 0.05
# The seeds' own interval leaves out this share of the examples' variance. Without it, two seeds cover up to 97.6%.
_SLACK = 0.04


@dataclass(frozen=True)
class Gap:
    difference: float
    low: float
    high: float
    p: float  # of so large a difference, if there is none


def gap_of(terms: Sequence[Floats]) -> Gap:
    """Of a sum of independent means. A term is [seeds, 1 + resamples]: each seed's score, and then its resamples.

    Satterthwaite's interval for the summed variances covers as little as 88% where few seeds bring most of the noise,
    since they often agree by chance. So the interval is also at least as wide as Student's on the seeds alone.
    """
    total = sum((term.mean(0) for term in terms), np.zeros(terms[0].shape[1]))
    difference, examples = float(total[0]), float(total[1:].var())
    noisy = [(term, len(term)) for term in terms if np.ptp(term[:, 0]) > 1e-9]
    variances = [float(term[:, 0].var(ddof=1)) / count for term, count in noisy]
    seeds, doubt = sum(variances), sum(each**2 / (count - 1) for each, (_, count) in zip(variances, noisy, strict=True))
    # What the examples do to each seed apart from the others is in the seeds' variance already.
    examples = max(examples - sum(_unshared(term[:, 1:]) / count for term, count in noisy), 0)
    ways = [(examples + seeds, (examples + seeds) ** 2 / doubt if doubt else math.inf)]
    if seeds > _SLACK * examples:
        ways.append((seeds - _SLACK * examples, seeds**2 / doubt))
    half = max(float(stdtrit(freedom, 1 - LEVEL / 2)) * math.sqrt(variance) for variance, freedom in ways)
    if half < 1e-9:
        return Gap(difference, difference, difference, float(abs(difference) < 1e-9))
    p = max(2 * float(stdtr(freedom, -abs(difference) / math.sqrt(variance))) for variance, freedom in ways)
    return Gap(difference, difference - half, difference + half, p)


def _unshared(resamples: Floats) -> float:
    return float((resamples - resamples.mean(1, keepdims=True)).var(0, ddof=1).mean())
