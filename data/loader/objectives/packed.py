from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from paribus.data.loader.hashing import Keys, draw, uniform
from paribus.data.tokenizer.vocabulary import Vocabulary

Int32 = NDArray[np.int32]
Int64 = NDArray[np.int64]
Float32 = NDArray[np.float32]

_STREAMS = 1 << 32  # a counter beyond every position


@dataclass(frozen=True)
class Packed:
    """S sequences of the form `[CLS] text [SEP]`, with T tokens in all, laid end to end."""

    tokens: Int32  # [T]
    cu_seqlens: Int32  # [S + 1]
    keys: Keys  # [S]. What is drawn for a sequence depends on its key alone, so ranks and batches change nothing
    vocabulary: Vocabulary

    @cached_property
    def sequence(self) -> Int64:
        """Of each token."""
        return np.repeat(np.arange(len(self.keys)), np.diff(self.cu_seqlens))

    @cached_property
    def position(self) -> Int64:
        """Of each token, in its sequence."""
        return np.arange(len(self.tokens)) - self.cu_seqlens[self.sequence]

    @cached_property
    def is_ordinary(self) -> NDArray[np.bool_]:
        return self.vocabulary.is_ordinary[self.tokens]

    def random(self, stream: int = 0) -> NDArray[np.float64]:
        """A number in [0, 1) for each token. Each stream has its own, and none has those that `Masking` draws."""
        return uniform(draw(draw(self.keys, _STREAMS + stream)[self.sequence], self.position))

    def take(self, chosen: NDArray[np.bool_]) -> "Packed":
        """Some of the sequences."""
        cu_seqlens = np.cumsum([0, *np.diff(self.cu_seqlens)[chosen]], dtype=np.int32)
        return Packed(self.tokens[chosen[self.sequence]], cu_seqlens, self.keys[chosen], self.vocabulary)
