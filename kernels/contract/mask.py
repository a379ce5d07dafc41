"""Which keys a query sees. One rule covers every mask.

Number the tokens of a sequence from 0 in its reading order, which is from its end if its prefix is negative. Then
query i sees key j when

    j < max(i + 1, |prefix|)  and  |i - j| <= window

So the prefix is seen whole, and the rest causally. A query sees one unbroken span of keys, itself among them, and both
ends of that span rise with i. The same holds for the queries that see a key. That is how kernels skip hidden tiles.
"""

from typing import NamedTuple

from torch import Tensor

UNBOUNDED = 1 << 30  # longer than any sequence, and a position can still be added to it in 32 bits


class Mask(NamedTuple):
    prefix: int | Tensor  # for all sequences, or int32 [sequences]. Never 0
    window: int = UNBOUNDED

    def arguments(self, unused: Tensor) -> tuple[Tensor, int, int]:
        """For a kernel: `prefixes`, `prefix` and `window`. It reads the first only if the second is 0."""
        return (unused, self.prefix, self.window) if isinstance(self.prefix, int) else (self.prefix, 0, self.window)


BIDIRECTIONAL, CAUSAL, REVERSE = Mask(UNBOUNDED), Mask(1), Mask(-1)
NAMED_MASKS = {"bidirectional": BIDIRECTIONAL, "causal": CAUSAL, "reverse": REVERSE}
