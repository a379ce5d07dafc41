"""Points from a known law, at the scale of a small study."""

from itertools import product

import numpy as np

from paribus.engine.laws.law import Law, Point

LAW = Law(E=2.0, A=85.0, B=700.0, alpha=0.35, beta=0.4)
SIZES, LENGTHS = (1e5, 2e5, 5e5, 1e6), (2e6, 5e6, 12e6)


def points_at(runs, law=LAW, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    return [Point(N, D, 6 * N * D, float(law.loss(N, D) * np.exp(noise * random.normal()))) for N, D in runs]


def ladder(law=LAW, noise=0.0, seed=0, sizes=SIZES, lengths=LENGTHS):
    return points_at(product(sizes, lengths), law, noise, seed)
