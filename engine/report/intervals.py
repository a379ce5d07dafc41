"""Intervals for differences: a paired bootstrap over dev examples, widened by the spread between seeds.

Seeds are not resampled. With three of them, such a 95% interval excludes a true difference of 0 one time in five.
"""

import math
import statistics
from collections.abc import Sequence

from scipy.stats import t as student

from paribus.engine.report.bootstrap import Floats


def margin(differences: Floats, seeds: Sequence[Sequence[float]]) -> float:
    """Half the 95% interval of a difference of means, from its resamples and the scores that each mean is over.

    The variances add, and Satterthwaite's formula gives the degrees of freedom of their sum.
    """
    terms = [(statistics.variance(scores) / len(scores), len(scores) - 1) for scores in seeds if len(scores) > 1]
    total = float(differences.var()) + sum(variance for variance, _ in terms)
    doubt = sum(variance**2 / freedom for variance, freedom in terms)
    return float(student.ppf(0.975, total**2 / doubt if doubt else math.inf)) * math.sqrt(total)
