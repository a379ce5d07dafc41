"""Fits a law to points, and says how far to trust it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from paribus.data.io.plurals import counted
from paribus.engine.core.exceptions import UserError
from paribus.engine.laws.law import Floats, Law, Point, TokenCost
from paribus.engine.laws.solver import EXPONENTS, HuberProblem, huber

__all__ = ["BestSize", "Fit", "Fits", "HeldOut", "Interval", "Point", "Undetermined", "fit_law", "fit_laws"]

_RESAMPLES = 1000
_SAME = 1.02  # sizes or lengths within this ratio are one: seeds draw different numbers of real tokens
_FEWEST_RUNS, _FEWEST_TO_RESAMPLE = 6, 9
_POOR_PREDICTION, _OUTLIER = 0.03, 0.1  # relative errors of the loss

Interval = tuple[float, float]


class Undetermined(UserError):
    """The points cannot determine a law. The message says why, and what to train."""


@dataclass(frozen=True)
class HeldOut:
    """The run with the most FLOPs, as a law that was fitted without it predicts it."""

    point: Point  # the mean over its seeds
    seeds: int
    predicted: float

    @property
    def error(self) -> float:
        """Relative, and positive if the law expects too high a loss."""
        return self.predicted / self.point.loss - 1


@dataclass(frozen=True)
class BestSize:
    point: Point
    intervals: dict[str, Interval]  # of parameters, tokens and loss
    extrapolated: bool  # whether its parameters, tokens or FLOPs lie outside those of the points


@dataclass(frozen=True)
class Fit:
    points: list[Point]
    law: Law
    intervals: dict[str, Interval]  # 95%, by the name of the constant
    objective: float  # the summed Huber loss
    cost: TokenCost
    held_out: HeldOut | None
    warnings: list[str]
    determined: bool  # if not, the warnings say why, and there is no best size
    resampled: list[Law] = field(repr=False)

    def best_size(self, flops: float) -> BestSize | None:
        if not self.determined:
            return None
        point = self.law.optimum(flops, self.cost)
        intervals = _intervals([law.optimum(flops, self.cost) for law in self.resampled])
        if not np.isfinite([point, *zip(*intervals.values(), strict=True)]).all():
            return None
        del intervals["flops"]
        low, high = np.min(self.points, axis=0) / _SAME, np.max(self.points, axis=0) * _SAME
        return BestSize(point, intervals, extrapolated=bool(((point < low) | (high < point))[:3].any()))

    def best_sizes(self, budgets: Sequence[float] = ()) -> list[BestSize]:
        """By default for the FLOPs of the largest run, and for 10 and 100 times as many."""
        budgets = budgets or [times * max(point.flops for point in self.points) for times in (1, 10, 100)]
        return [best for flops in budgets if (best := self.best_size(flops))]


Fits = Mapping[str, Fit | Undetermined]  # by the name of the law, which may be empty if there is only one


def fit_laws(points: Mapping[str, Sequence[Point]]) -> Fits:
    """A law that is undetermined does not stop the others."""
    fits: dict[str, Fit | Undetermined] = {}
    for name, own in points.items():
        try:
            fits[name] = fit_law(own)
        except Undetermined as reason:
            fits[name] = reason
    return fits


def fit_law(points: Sequence[Point]) -> Fit:
    """The same points give the same fit, in whatever order they come."""
    ladder = _Ladder(np.array(sorted(points), dtype=np.float64).reshape(-1, 4))
    law = ladder.fit()
    resampled = ladder.resample(law)
    intervals = _intervals(resampled)
    flat = ladder.flat_terms(resampled).mean(axis=0) > 0.025
    # A term that does nothing leaves its exponent wherever the solver started.
    intervals |= {name: EXPONENTS for name, is_flat in zip(("alpha", "beta"), flat, strict=True) if is_flat}
    cost, held_out = ladder.cost(), ladder.hold_out()
    doubts = [*_doubts_on_terms(ladder, law, intervals), *_doubts_on_points(ladder, cost)]
    residuals = np.log(ladder.losses / law.loss(ladder.parameters, ladder.tokens))
    return Fit(
        points=ladder.points,
        law=law,
        intervals=intervals,
        objective=float(huber(residuals).sum()),
        cost=cost,
        held_out=held_out,
        warnings=[*doubts, *_cautions(ladder, law, held_out, residuals)],
        determined=not doubts,
        resampled=resampled,
    )


class _Ladder:
    """Points as columns. A run is a size at a length, and each of its seeds is a point."""

    def __init__(self, rows: Floats) -> None:
        if not (np.isfinite(rows) & (rows > 0)).all():
            raise Undetermined("Parameters, tokens, FLOPs and losses must all be positive. Leave out the other runs.")
        self.rows, self.points = rows, [Point(*row) for row in rows.tolist()]
        self.parameters, self.tokens, self.flops, self.losses = rows.T
        self.sizes, self.lengths = _levels(self.parameters), _levels(self.tokens)
        runs, self.run_of = np.unique(self.sizes * len(rows) + self.lengths, return_inverse=True)
        self.runs = len(runs)
        self._check_design()
        self.problem = HuberProblem(self.parameters, self.tokens, self.losses)

    def _check_design(self) -> None:
        sizes, lengths = len(set(self.sizes)), len(set(self.lengths))
        if min(sizes, lengths) < 3 or self.runs < _FEWEST_RUNS:
            raise Undetermined(
                f"The points have {counted(sizes, 'size')} and {counted(lengths, 'length')}, in "
                f"{counted(self.runs, 'combination')}. A law needs at least 3, 3 and {_FEWEST_RUNS}. "
                "Train 4 sizes at 3 lengths each, or more."
            )
        if _power_law(self.parameters, self.tokens)[2] < 1.25:
            raise Undetermined(
                "The tokens follow from the size, as when they are proportional to it or all runs have one budget. "
                "So the effects of the two cannot be told apart. Train each size at several lengths."
            )

    def fit(self) -> Law:
        law = Law(*self.problem.solve().tolist())
        if self.flat_terms([law]).all():
            raise Undetermined(
                "The loss falls with neither parameters nor tokens. Check that it is a loss, and that the runs learned."
            )
        return law

    def flat_terms(self, laws: Sequence[Law]) -> NDArray[np.bool_]:
        """[laws, 2]: whether each term falls by under 0.1% of the loss, over the whole range of the points."""
        constants, inputs = np.array(laws), self.rows[:, :2]
        factors, exponents = constants[:, 1:3], constants[:, 3:]
        falls: Floats = factors * (inputs.min(axis=0) ** -exponents - inputs.max(axis=0) ** -exponents)
        return falls < 1e-3 * float(np.median(self.losses))

    def resample(self, law: Law) -> list[Law]:
        """Draws runs, each with all its seeds: those share the law's error there, and are not independent."""
        draws = np.random.default_rng(0).multinomial(self.runs, np.full(self.runs, 1 / self.runs), _RESAMPLES)
        weights = draws[:, self.run_of].astype(np.float64)
        return [Law(*row) for row in self.problem.solve_weighted(np.array(law), weights).tolist()]

    def hold_out(self) -> HeldOut | None:
        is_largest = self.run_of == self.run_of[self.flops.argmax()]
        with suppress(Undetermined):
            law, own = _Ladder(self.rows[~is_largest]).fit(), self.rows[is_largest]
            return HeldOut(Point(*own.mean(axis=0).tolist()), len(own), float(law.loss(*own.T[:2]).mean()))
        return None

    def cost(self) -> TokenCost:
        return TokenCost(*_power_law(self.parameters, self.flops / self.tokens)[:2])


def _levels(values: Floats) -> NDArray[np.intp]:
    """The rank of each value among those that are not the same."""
    lowest: list[float] = []
    for value in np.sort(values):
        if not lowest or value > _SAME * lowest[-1]:
            lowest.append(value)
    return np.searchsorted(lowest, values, side="right") - 1


def _power_law(x: Floats, y: Floats) -> tuple[float, float, float]:
    """The factor and exponent of y = factor x^exponent, and the ratio by which y still spreads around that."""
    exponent, offset = np.polyfit(np.log(x), np.log(y), 1)
    with np.errstate(over="ignore"):
        return float(np.exp(offset)), float(exponent), float(np.exp(np.ptp(np.log(y) - exponent * np.log(x))))


def _intervals(samples: Sequence[Law] | Sequence[Point]) -> dict[str, Interval]:
    """Each end is a sample, not a blend of two, and the ends are found by sorting: some may be infinite or NaN."""
    tail = len(samples) // 40
    low, high = np.sort(samples, axis=0)[[tail, -1 - tail]].tolist()
    return dict(zip(samples[0]._fields, zip(low, high, strict=True), strict=True))


def _doubts_on_terms(ladder: _Ladder, law: Law, intervals: Mapping[str, Interval]) -> Iterator[str]:
    terms = ("alpha", "parameters", "sizes"), ("beta", "tokens", "lengths")
    for (name, quantity, steps), is_flat in zip(terms, ladder.flat_terms([law])[0], strict=True):
        value, (low, high) = getattr(law, name), intervals[name]
        advice = f"Train more {steps}, further apart."
        if is_flat:
            yield f"The loss does not fall with {quantity}, so {name} means nothing. {advice}"
        elif value in EXPONENTS:
            yield f"{name} is at {value:g}, the end of the range that is searched. {advice}"
        elif low in EXPONENTS or high in EXPONENTS or high > 10 * low:
            yield f"{name} could be anything from {low:.2g} to {high:.2g}. {advice}"


def _doubts_on_points(ladder: _Ladder, cost: TokenCost) -> Iterator[str]:
    if ladder.runs < _FEWEST_TO_RESAMPLE:
        yield f"{ladder.runs} runs are too few for sound intervals. Train at least {_FEWEST_TO_RESAMPLE}."
    if not 0.1 < cost.exponent < 3 or _power_law(ladder.parameters, ladder.flops / ladder.tokens)[2] > 2:
        yield "The FLOPs of a token do not follow the size. Check that `flops` is the total of each run."


def _cautions(ladder: _Ladder, law: Law, held_out: HeldOut | None, residuals: Floats) -> Iterator[str]:
    """What leaves the best size standing."""
    if law.E == 0:
        yield "E is 0: the losses show no floor yet. Far beyond these runs, the law will promise too low a loss."
    if not held_out:
        yield "The law is untested: without the largest run, the others cannot determine it."
    elif abs(held_out.error) > _POOR_PREDICTION:
        yield f"The law misses the largest run by {abs(held_out.error):.1%}. Expect worse for larger ones."
    errors = np.abs(np.expm1(residuals))
    if outliers := int((errors > _OUTLIER).sum()):
        worst = ladder.points[errors.argmax()]
        yield (
            f"The law is over {_OUTLIER:.0%} off at {counted(outliers, 'point')}, and most at "
            f"{worst.parameters:,.0f} parameters and {worst.tokens:,.0f} tokens. Leave out runs that went wrong."
        )
