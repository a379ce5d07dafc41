"""Data parallelism: sum the ranks' gradients where they lie, a bucket at a time, while backward goes on."""

import torch
import torch.distributed as dist
from torch import Tensor

BUCKET = 1 << 22  # elements: less than a block of BERT-Base, and enough to fill a link


class Reducer:
    def __init__(self, grads: Tensor, ranks: int, dtype: torch.dtype) -> None:
        """The sums travel in `dtype`."""
        self._grads, self._ranks = grads, ranks
        self._wire = grads if dtype == grads.dtype else torch.empty_like(grads, dtype=dtype)
        self._sent, self._pending = 0, list[dist.Work]()

    def on_final(self, end: int) -> None:
        if end - self._sent >= BUCKET:
            self._send(end)

    def finish(self) -> None:
        """On a GPU it is the stream that waits, and not the host."""
        self._send(len(self._grads))
        for work in self._pending:
            work.wait()
        self._sent, self._pending = 0, []
        if self._wire is not self._grads:
            self._grads.copy_(self._wire).mul_(self._ranks)

    def _send(self, end: int) -> None:
        bucket = self._wire[self._sent : end]
        if self._wire is not self._grads:  # as a mean, so that the sum cannot overflow
            torch.div(self._grads[self._sent : end], self._ranks, out=bucket)
        self._pending.append(dist.all_reduce(bucket, async_op=True))
        self._sent = end
