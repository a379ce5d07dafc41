"""A law, the cost of training, and the size that they make best."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


class Point(NamedTuple):
    """One trained model."""

    parameters: float
    tokens: float
    flops: float
    loss: float


class TokenCost(NamedTuple):
    """FLOPs = factor N^exponent D. The usual 6ND has the factor 6 and the exponent 1."""

    factor: float
    exponent: float

    def flops(self, parameters: ArrayLike) -> Floats:
        """Of one token."""
        return self.factor * np.asarray(parameters, dtype=np.float64) ** self.exponent


class Law(NamedTuple):
    """loss = E + A/N^alpha + B/D^beta, for N parameters and D tokens."""

    E: float
    A: float
    B: float
    alpha: float
    beta: float

    def loss(self, parameters: ArrayLike, tokens: ArrayLike) -> Floats:
        N, D = np.asarray(parameters, dtype=np.float64), np.asarray(tokens, dtype=np.float64)
        return self.E + self.A / N**self.alpha + self.B / D**self.beta

    def optimum(self, flops: float, cost: TokenCost) -> Point:
        """The lowest loss for a budget. Its size is 0 or infinite if a term of the law is 0.

        With D = C / (k N^g), the loss is flat in N where N^(alpha + g beta) = alpha A / (g beta B) (C / k)^beta.
        """
        with np.errstate(all="ignore"):
            ratio = np.log(self.alpha * self.A) - np.log(cost.exponent * self.beta * self.B)
            power = ratio + self.beta * np.log(flops / cost.factor)
            parameters = np.exp(power / (self.alpha + cost.exponent * self.beta))
            tokens = flops / cost.flops(parameters)
            return Point(float(parameters), float(tokens), flops, float(self.loss(parameters, tokens)))
