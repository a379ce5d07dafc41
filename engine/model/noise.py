from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from paribus.kernels.contract.dropout import Dropout, site_key


class BlockDropout(NamedTuple):
    attention: Dropout
    after_attention: Dropout
    after_mlp: Dropout


@dataclass(frozen=True)
class Noise:
    """An encoder's dropout: its rates, and a site of its own for each use."""

    hidden: float = 0.0
    attention: float = 0.0
    seed: int = 0
    model: int = 0  # tells apart encoders that train together

    def embedding(self) -> Dropout:
        return Dropout(self.hidden, site_key(self.seed, self.model, 0, 0))

    def pooled(self) -> Dropout:
        return Dropout(self.hidden, site_key(self.seed, self.model, 0, 1))

    def before_pooler(self) -> Dropout:
        return Dropout(self.hidden, site_key(self.seed, self.model, 0, 2))

    def block(self, index: int) -> BlockDropout:
        return _block((self.attention, self.hidden, self.hidden), self.seed, self.model, index + 1)


@lru_cache(1024)
def _block(rates: tuple[float, ...], *path: int) -> BlockDropout:
    return BlockDropout(*(Dropout(rate, site_key(*path, place)) for place, rate in enumerate(rates)))


NO_NOISE = Noise()
