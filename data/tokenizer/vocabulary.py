"""What batches need to know about a tokenizer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Vocabulary:
    size: int
    cls: int
    sep: int
    mask: int
    special_ids: frozenset[int] = frozenset()  # the three above are special whether or not they are listed

    @cached_property
    def is_ordinary(self) -> NDArray[np.bool_]:
        """For each id, whether it is not a special token."""
        ordinary = np.ones(self.size, dtype=np.bool_)
        ordinary[[self.cls, self.sep, self.mask, *self.special_ids]] = False
        return ordinary

    @cached_property
    def ordinary_ids(self) -> NDArray[np.int32]:
        return np.flatnonzero(self.is_ordinary).astype(np.int32)
