import csv

import numpy as np
import pytest
from scipy.optimize import least_squares

from paribus.engine.laws import fitting
from paribus.engine.laws.fitting import Undetermined, fit_law
from paribus.engine.laws.law import Law, Point
from paribus.engine.laws.points_file import read_points
from tests.engine.laws.ladders import LAW, LENGTHS, SIZES, ladder, points_at

NO_FLOOR = Law(E=0.0, A=10.0, B=17.0, alpha=0.1, beta=0.12)


def test_chinchilla_gives_the_published_law(real_data):
    fit = fit_law(read_points(real_data / "chinchilla/points.csv")[""])
    law = fit.law
    assert (law.E, law.alpha, law.beta) == pytest.approx((1.8172, 0.3473, 0.3672), abs=5e-5)
    assert law[1:3] == pytest.approx((477.8, 2143.6), rel=2e-4)
    assert fit.objective == pytest.approx(0.00101827, abs=5e-9)
    assert fit.cost == pytest.approx((6, 1))
    assert fit.warnings == []
    assert fit.held_out.error == pytest.approx(0.026, abs=5e-4)
    best = fit.best_size(5.76e23).point
    assert (round(best.parameters / 1e9, 1), round(best.tokens / 1e12, 2)) == (73.2, 1.31)


def test_chinchillas_five_outliers_move_beta_and_are_reported(real_data):
    with (real_data / "chinchilla/svg_extracted_data.csv").open() as file:
        rows = [[float(row[key]) for key in ("Model Size", "Training FLOP", "loss")] for row in csv.DictReader(file)]
    fit = fit_law([Point(size, flops / 6 / size, flops, loss) for size, flops, loss in rows])
    assert fit.law.beta == pytest.approx(0.453, abs=5e-4)
    assert round(fit.law.B) == pytest.approx(12846, rel=1e-3)
    assert "over 10% off" in fit.warnings[-1]


def test_a_known_law_is_recovered():
    fit = fit_law(ladder())
    assert fit.law == pytest.approx(LAW, rel=1e-5)
    assert fit.held_out.error == pytest.approx(0, abs=1e-7)
    assert (fit.determined, fit.warnings) == (True, [])


@pytest.mark.parametrize("law", [LAW, NO_FLOOR, LAW._replace(alpha=0.6)])
def test_scipy_finds_nothing_better(law):
    points = ladder(law, noise=0.01)
    N, D, _, losses = np.array(points).T

    def residuals(c):
        return np.log((c[0] + c[1] * (N / 3e5) ** -c[3] + c[2] * (D / 5e6) ** -c[4]) / losses)

    bounds = [0, 0, 0, 0.01, 0.01], [np.inf, np.inf, np.inf, 2, 2]
    theirs = least_squares(residuals, [1, 1, 1, 0.3, 0.3], bounds=bounds, loss="huber", f_scale=1e-3, gtol=1e-13)
    assert fit_law(points).objective == pytest.approx(theirs.cost, rel=1e-4)


def test_intervals_cover_the_truth(monkeypatch):
    monkeypatch.setattr(fitting, "_RESAMPLES", 120)
    fits = [fit_law(ladder(noise=0.004, seed=seed)) for seed in range(30)]
    low, high = np.array([list(fit.intervals.values()) for fit in fits]).transpose(2, 0, 1)
    assert ((low <= LAW) & (high >= LAW)).mean() > 0.9
    assert np.median(high - low, axis=0)[3:].max() < 0.35


def test_neither_the_order_of_points_nor_copies_as_seeds_change_the_intervals():
    points = ladder(noise=0.004)
    fit = fit_law(points)
    assert fit_law(points[::-1]) == fit
    assert fit_law(points * 3).intervals["alpha"] == pytest.approx(fit.intervals["alpha"], rel=0.01)


def test_all_seeds_of_the_largest_run_are_held_out():
    *others, largest = ladder()
    seeds = points_at((largest.parameters, largest.tokens * share) for share in (0.995, 1, 1.005))
    fit = fit_law(others + [seed._replace(loss=seed.loss / 1.05) for seed in seeds])
    assert fit.held_out.seeds == 3
    assert fit.held_out.point[:3] == pytest.approx(largest[:3])
    assert fit.held_out.error == pytest.approx(0.05, abs=1e-5)
    assert "misses the largest run by 5.0%" in " ".join(fit.warnings)


def test_the_best_size_pays_what_the_points_paid():
    def cost(size):
        return 0.2 * size**1.2

    points = ladder(lengths=(*LENGTHS, 3e7))
    fit = fit_law([point._replace(flops=cost(point.parameters) * point.tokens) for point in points])
    sizes = np.geomspace(1e4, 1e7, 100_000)
    losses = LAW.loss(sizes, 5e12 / cost(sizes))
    size = sizes[losses.argmin()]
    assert fit.best_size(5e12).point == pytest.approx((size, 5e12 / cost(size), 5e12, losses.min()), rel=1e-4)
    assert [fit.best_size(flops).extrapolated for flops in (1e11, 5e12, 1e15)] == [True, False, True]


def test_a_ladder_with_no_floor_keeps_its_best_size():
    fit = fit_law(ladder(NO_FLOOR._replace(E=-1.0), noise=0.002))
    assert fit.law.E == 0
    assert [warning[:6] for warning in fit.warnings] == ["E is 0"]
    best = fit.best_size(1e13)
    assert best.intervals["parameters"][0] < best.point.parameters < best.intervals["parameters"][1]


def test_one_run_that_blew_up_is_named_and_does_not_bend_the_law():
    points = ladder(lengths=(*LENGTHS, 3e7))
    points[5] = points[5]._replace(loss=9.0)
    fit = fit_law(points)
    assert fit.law.loss(1e6, 3e7) == pytest.approx(LAW.loss(1e6, 3e7), rel=1e-3)
    assert "at 1 point, and most at 200,000 parameters and 5,000,000 tokens" in fit.warnings[-1]


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        ([], "0 sizes and 0 lengths"),
        (ladder(sizes=SIZES[:2]), "2 sizes and 3 lengths"),
        (ladder(lengths=(2e6, 2.01e6, 5e6)), "4 sizes and 2 lengths"),
        (ladder()[:10:2] * 3, "in 5 combinations"),
        (points_at((size, 20 * size) for size in np.geomspace(1e5, 1e7, 12)), "follow from the size"),
        (points_at((size, 1e12 / size) for size in np.geomspace(1e5, 1e7, 12)), "follow from the size"),
        ([point._replace(loss=3.0) for point in ladder()], "falls with neither"),
        ([point._replace(loss=9 - point.loss) for point in ladder()], "falls with neither"),
        ([*ladder(), Point(1e5, 1e5, 6e10, float("nan"))], "must all be positive"),
    ],
)
def test_refusals(points, reason):
    with pytest.raises(Undetermined, match=reason):
        fit_law(points)


@pytest.mark.parametrize(
    ("points", "warning"),
    [
        (ladder(LAW._replace(A=0)), "does not fall with parameters"),
        (ladder(LAW._replace(B=-300)), "does not fall with tokens"),
        (ladder(LAW._replace(A=1e15, alpha=3)), "alpha is at 2,"),
        (ladder(noise=0.03), "could be anything"),
        (ladder()[:7], "7 runs are too few"),
        (ladder()[1:7], "untested"),
        ([point._replace(flops=point.tokens) for point in ladder()], "do not follow the size"),
    ],
)
def test_an_undetermined_law_gives_no_best_size(points, warning):
    fit = fit_law(points)
    assert warning in " ".join(fit.warnings)
    assert (fit.determined, fit.best_size(1e13), fit.best_sizes()) == (False, None, [])


def test_the_exponent_of_a_vanished_term_has_no_narrow_interval():
    assert fit_law(ladder(LAW._replace(A=0))).intervals["alpha"] == (0.01, 2)
