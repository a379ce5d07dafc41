"""The settings that a grid varies."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from pydantic import BaseModel

from paribus.engine.config.recipe import Override, as_entry, each_value
from paribus.engine.config.settings import Settings, flatten
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.start import finetune_settings

KEYS = {"optim.lr": "rates", "train.batch_size": "batch_sizes", "seed": "seeds"}
MAX_TRIALS = 10_000  # for each task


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

    @property
    def size(self) -> int:
        return len(self.rates) * len(self.batch_sizes) * len(self.seeds)

    def trials(self) -> list[Trial]:
        """In grid order, which breaks ties."""
        return [Trial(*values) for values in product(self.rates, self.batch_sizes, self.seeds)]

    def includes(self, other: "Axes") -> bool:
        return set(other.trials()) <= set(self.trials())


def grid_settings(overrides: Sequence[Override]) -> tuple[Settings, Axes]:
    """The three keys of a grid take lists, as in `seed=1,2`."""
    entries = list(map(as_entry, overrides))
    given = {entry.key: each_value(entry) for entry in entries if entry.key in KEYS}
    sizes = {key: len(given.get(key, getattr(Axes(), name))) for key, name in KEYS.items()}
    if (trials := math.prod(sizes.values())) > MAX_TRIALS:
        listed = ", ".join(f"{size:,} of {key}" for key, size in sizes.items())
        raise UserError(
            f"The grid has {trials:,} runs for each task: {listed}. The limit is {MAX_TRIALS:,}. Vary less."
        )
    axes = {
        KEYS[key]: tuple(dict.fromkeys(flatten(finetune_settings([one]))[key] for one in values))
        for key, values in given.items()
    }
    return finetune_settings([entry for entry in entries if entry.key not in KEYS]), Axes(**axes)
