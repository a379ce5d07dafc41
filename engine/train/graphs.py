"""Replay forward and backward as CUDA graphs, one for each bucket of batch sizes.

A bucket's first batch runs eagerly. When a second comes, the graph is captured on the first and must give the eager
result on the second, bit for bit. So whether and when a graph takes over changes nothing but the speed.
"""

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

import torch
from torch import Tensor

from paribus.data.loader.batches import Batch
from paribus.engine.core.messages import say_aloud
from paribus.engine.model.inputs import Inputs, read_staged, staged, to_device
from paribus.engine.train.buckets import filled

Work = Callable[[], None]

MAX_GRAPHS = 64
MAX_GROWTH = 1 << 29  # bytes by which captures may outgrow the pool that was set aside for them


class CudaPool:
    """Captures graphs that share their memory, and so must not run at the same time.

    Drop them all together: in torch 2.13, freeing one frees the cuBLAS workspace that the others use.
    """

    def __init__(self, size: int, device: torch.device, warm_up: Work) -> None:
        self._device, self._id, self._growth = device, torch.cuda.graph_pool_handle(), 0
        gc.collect()  # an earlier run's graphs: freeing one from here on would break a capture
        stream = _capturing_stream(device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            warm_up()  # cuBLAS makes a workspace for each stream, which must not come from the pool
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        # One block, which every graph then carves up. Otherwise each larger bucket would need blocks of its own.
        self._block = self.capture(lambda: torch.empty(size, dtype=torch.uint8, device=device)[:1].zero_())
        self._growth = 0

    @property
    def is_full(self) -> bool:
        return self._growth > MAX_GROWTH

    def capture(self, work: Callable[[], object]) -> Work:
        graph, before = torch.cuda.CUDAGraph(), torch.cuda.memory_reserved(self._device)
        with torch.cuda.stream(_capturing_stream(self._device)):
            graph.capture_begin(pool=self._id, capture_error_mode="thread_local")
            try:
                work()
            except BaseException:
                with suppress(RuntimeError):  # the first error names the cause
                    graph.capture_end()
                raise
            graph.capture_end()
        self._growth += torch.cuda.memory_reserved(self._device) - before
        return graph.replay


@cache
def _capturing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Graphs:
    has_failed = False  # in this process. A broken capture can leave torch's allocator unfit for another.

    def __init__(self, outputs: Sequence[Tensor], max_seqlen: int, pool_size: int) -> None:
        """`outputs` are all that the work leaves behind, and `pool_size` is the bytes that it needs meanwhile."""
        self._outputs, self._device, self._max_seqlen, self._pool_size = (
            outputs,
            outputs[0].device,
            max_seqlen,
            pool_size,
        )
        self._pool: CudaPool | None = None
        self._has_given_up = Graphs.has_failed
        self._seen: dict[object, Batch] = {}
        self._replays: dict[object, Callable[[Batch], None]] = {}

    def ready(self, run: Callable[[Inputs, bool], None], batch: Batch, adds: bool, replays: bool) -> Work:
        """The work of `run(inputs, adds)` on a batch. Getting it ready may overwrite the outputs."""
        batch = filled(batch, self._max_seqlen)
        bucket = *(array.shape for array in vars(batch).values()), adds

        def eager() -> None:
            run(to_device(batch, self._device, self._max_seqlen), adds)

        if not replays:
            return eager
        is_wanted = bucket not in self._replays and self._has_room()
        if is_wanted and (first := self._seen.setdefault(bucket, batch)) is not batch:
            expected = self._checksums(eager)
            try:
                replay = self._capture(run, first, adds)
                if self._checksums(partial(replay, batch)) != expected:
                    raise RuntimeError("a replay differs from the same work done eagerly")
                self._replays[bucket] = replay
            except RuntimeError as error:
                Graphs.has_failed = not isinstance(error, torch.OutOfMemoryError)
                self._pool, self._replays, self._has_given_up = None, {}, True
                say_aloud(f"Going on without CUDA graphs, which changes no result: {str(error).splitlines()[0]}")
        return lambda: self._replays[bucket](batch) if bucket in self._replays else eager()

    def _has_room(self) -> bool:
        return not (self._has_given_up or len(self._replays) >= MAX_GRAPHS or (self._pool and self._pool.is_full))

    def _capture(self, run: Callable[[Inputs, bool], None], batch: Batch, adds: bool) -> Callable[[Batch], None]:
        device = self._device
        if not self._pool:
            small = Batch.of([[0] * 2] * 2)
            self._pool = CudaPool(self._pool_size, device, lambda: run(to_device(small, device), adds))
        data = staged(batch, device).to(device, copy=True)
        graph = self._pool.capture(partial(run, read_staged(data, batch, self._max_seqlen), adds))

        def replay(batch: Batch) -> None:
            data.copy_(staged(batch, device), non_blocking=True)
            graph()

        return replay

    def _checksums(self, work: Work) -> list[int]:
        for output in self._outputs:
            output.zero_()
        work()
        return [int(output.view(torch.int32).sum(dtype=torch.int32)) for output in self._outputs]
