"""Minimises the summed Huber loss of log(E + A/N^alpha + B/D^beta) - log(loss), for many problems at once.

It is Levenberg-Marquardt with bounds. scipy's solvers take one problem a call, and a bootstrap has a thousand.
A row of constants is E, A, B, alpha, beta. The first three are not taken as logarithms, so that each can reach 0.
"""

from itertools import product

import numpy as np

from paribus.engine.laws.law import Floats

DELTA = 1e-3  # Huber's: a smaller residual counts by its square, and a larger one by its size
EXPONENTS = (0.01, 2.0)  # the range that is searched

_LOW = np.array([0, 0, 0, EXPONENTS[0], EXPONENTS[0]])
_HIGH = np.array([np.inf, np.inf, np.inf, EXPONENTS[1], EXPONENTS[1]])
_STARTS = np.array(
    [(E, (1 - E) / 2, (1 - E) / 2, *both) for E in (0.2, 0.8) for both in product((0.05, 0.2, 0.5, 1.2), repeat=2)]
)
_MOST_STEPS = 100  # most problems take 10 to 40; the rest creep along a valley that the points leave flat


def huber(residuals: Floats) -> Floats:
    clipped: Floats = residuals.clip(-DELTA, DELTA)
    return clipped * (residuals - clipped / 2)


class HuberProblem:
    """Works in units of the points' geometric means, in which all five constants are near 1."""

    def __init__(self, parameters: Floats, tokens: Floats, losses: Floats) -> None:
        logs = np.log([parameters, tokens, losses])
        self._means = logs.mean(axis=1)
        logs -= self._means[:, None]
        self._inputs, self._losses = logs[:2], logs[2]

    def solve(self) -> Floats:
        """The best constants from all starts."""
        constants, objective = self._minimise(_STARTS.copy(), np.ones((len(_STARTS), len(self._losses))))
        best: Floats = (constants * self._units(constants))[objective.argmin()]
        return best

    def solve_weighted(self, start: Floats, weights: Floats) -> Floats:
        """A row of constants for each row of `weights` [problems, points]."""
        starts = np.tile(start, (len(weights), 1))
        constants, _ = self._minimise(starts / self._units(starts), weights)
        return constants * self._units(constants)

    def _units(self, constants: Floats) -> Floats:
        logs = np.zeros_like(constants)
        logs[:, :3] = self._means[2]
        logs[:, 1:3] += constants[:, 3:] * self._means[:2]
        return np.exp(logs)

    def _minimise(self, constants: Floats, weights: Floats) -> tuple[Floats, Floats]:
        objective, damping = self._objective(constants, weights), np.ones(len(constants))
        live = np.arange(len(constants))
        for _ in range(_MOST_STEPS):
            gradient, hessian = self._derivatives(constants[live], weights[live], damping[live])
            trial = _bounded_step(constants[live], gradient, hessian)
            promised = np.abs((gradient * (trial - constants[live])).sum(axis=1))
            reached = self._objective(trial, weights[live])
            better = reached < objective[live]
            constants[live[better]], objective[live[better]] = trial[better], reached[better]
            damping[live] = np.maximum(damping[live] * np.where(better, 0.5, 3), 1e-6)
            live = live[promised > 1e-7 * objective[live] + 1e-18]  # relative, since the objective itself is tiny
            if not len(live):
                break
        return constants, objective

    def _predict(self, constants: Floats) -> tuple[Floats, Floats]:
        """The losses [problems, points], and the two powers [problems, 2, points]."""
        powers = np.exp(-constants[:, 3:, None] * self._inputs)
        losses = constants[:, :1] + (constants[:, None, 1:3] @ powers)[:, 0]
        return np.maximum(losses, 1e-30), powers  # a trial may set E, A and B all to 0

    def _objective(self, constants: Floats, weights: Floats) -> Floats:
        total: Floats = (weights * huber(np.log(self._predict(constants)[0]) - self._losses)).sum(axis=1)
        return total

    def _derivatives(self, constants: Floats, weights: Floats, damping: Floats) -> tuple[Floats, Floats]:
        """The gradient, and Gauss-Newton's Hessian with damping.

        Only residuals within DELTA have curvature, and far from the optimum there are none. So the damping adds that of
        the parabola which bounds each residual's loss from above: the safe but slow step of reweighted least squares.
        """
        predicted, powers = self._predict(constants)
        residuals = np.log(predicted) - self._losses
        by_exponents = -constants[:, 1:3, None] * self._inputs * powers
        jacobian = np.concatenate([np.ones_like(powers[:, :1]), powers, by_exponents], axis=1) / predicted[:, None]
        gradient = jacobian @ (weights * residuals.clip(-DELTA, DELTA))[..., None]
        parabola = DELTA / np.maximum(np.abs(residuals), DELTA)
        curvature = weights * ((parabola == 1) + damping[:, None] * parabola)
        hessian = (jacobian * curvature[:, None]) @ jacobian.transpose(0, 2, 1)
        # The relative part keeps the matrix invertible in floating point, however large its entries are.
        return gradient[..., 0], hessian + np.eye(5) * (1e-3 * damping[:, None, None] + 1e-12 * hessian)


def _bounded_step(constants: Floats, gradient: Floats, hessian: Floats) -> Floats:
    """Newton's step. A constant that would cross its bound is held there, and the others are solved for again."""
    trial, held = constants, np.zeros(constants.shape, dtype=bool)
    while True:
        matrix, wanted = np.where(held[..., None], np.eye(5), hessian), np.where(held, trial - constants, -gradient)
        free = constants + np.linalg.solve(matrix, wanted[..., None])[..., 0]
        trial = np.where(held, trial, free.clip(_LOW, _HIGH))
        crossed = ~held & (trial != free)
        if not crossed.any():
            return trial
        held |= crossed
