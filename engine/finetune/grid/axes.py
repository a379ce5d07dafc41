"""The settings that a grid varies."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from pydantic import BaseModel

from paribus.engine.config.recipe import Override, as_entry, each_value
from paribus.engine.config.settings import Settings, flatten
from paribus.engine.finetune.start import finetune_settings

KEYS = {"optim.lr": "rates", "train.batch_size": "batch_sizes", "seed": "seeds"}


class Trial(NamedTuple):
    lr: float
    batch_size: int
    seed: int

    @property
    def name(self) -> str:
        return f"lr{self.lr!r}-batch{self.batch_size}-seed{self.seed}"

    @property
    def changes(self) -> dict[str, Any]:
        return dict(zip(KEYS, self, strict=True))


class Axes(BaseModel, frozen=True):
    """The paper's, by default."""

    rates: tuple[float, ...] = (2e-4, 1e-4, 5e-5, 3e-5, 2e-5, 1e-5, 5e-6)
    batch_sizes: tuple[int, ...] = (16, 32)
    seeds: tuple[int, ...] = (1, 41, 386)

    def trials(self) -> list[Trial]:
        """In grid order, which breaks ties."""
        return [Trial(*values) for values in product(self.rates, self.batch_sizes, self.seeds)]

    def includes(self, other: "Axes") -> bool:
        return set(other.trials()) <= set(self.trials())


def grid_settings(overrides: Sequence[Override]) -> tuple[Settings, Axes]:
    """The three keys of a grid take lists, as in `seed=1,2`."""
    fixed, axes = [], {}
    for entry in map(as_entry, overrides):
        if entry.key in KEYS:
            checked = (finetune_settings([one]) for one in each_value(entry))
            axes[KEYS[entry.key]] = tuple(dict.fromkeys(flatten(settings)[entry.key] for settings in checked))
        else:
            fixed.append(entry)
    return finetune_settings(fixed), Axes(**axes)
