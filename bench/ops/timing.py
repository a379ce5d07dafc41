"""Time the cases in turn, from cold caches, and hold them against the roofline."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from paribus.bench.harness.ceiling import BEYOND_CACHES, matmul_ceiling, memory_ceiling
from paribus.bench.harness.workload import Workload
from paribus.bench.ops.cases import Backward, Case

T = TypeVar("T")


@dataclass(frozen=True)
class OpTiming:
    op: str
    direction: str  # forward, backward or both
    seconds: float  # the median
    torch_seconds: float
    roofline_seconds: float  # the longer of moving its bytes and computing its GEMMs


class _Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._filler = torch.empty(BEYOND_CACHES, dtype=torch.uint8, device=device)

    def __call__(self, work: Callable[[], T]) -> tuple[T, float]:
        if not self._filler.is_cuda:
            self._filler.add_(1)
            started = time.perf_counter()
            return work(), time.perf_counter() - started
        for _ in range(8):  # these also keep the GPU busy while the host queues the work, as a step does
            self._filler.add_(1)
        start = torch.cuda.current_stream().record_event(torch.cuda.Event(True))
        result = work()
        end = torch.cuda.current_stream().record_event(torch.cuda.Event(True))
        end.synchronize()
        return result, start.elapsed_time(end) / 1000


def in_torch(case: Case, *inputs: Tensor) -> tuple[Tensor, Backward]:
    if case.needs.keys() == {"forward"}:
        return case.theirs(*inputs), lambda _: ()
    out = case.theirs(*(x.requires_grad_() for x in inputs))
    return out, partial(torch.autograd.grad, out, inputs)


def measure(cases: Sequence[Case], workload: Workload, repeats: int) -> tuple[list[OpTiming], float, float]:
    """Also the ceilings in FLOP/s and bytes a second. They take their turn in each round, since machines drift."""
    stopwatch, times = _Stopwatch(workload.device), defaultdict[tuple[str, str, bool], list[float]](list)
    ceilings = []
    for _ in range(1 + repeats):
        ceilings.append((matmul_ceiling(workload, samples=5), memory_ceiling(workload.device)))
        for is_ours in (True, False):
            for case in cases:
                side = case.ours if is_ours else partial(in_torch, case)
                (out, backward), there = stopwatch(partial(side, *(x.clone() for x in case.inputs)))
                back = stopwatch(partial(backward, torch.ones_like(out)))[1]
                for direction, seconds in {"forward": there, "backward": back, "both": there + back}.items():
                    times[case.name, direction, is_ours].append(seconds)

    flops, bandwidth = map(statistics.median, zip(*ceilings[1:], strict=True))
    rows = []
    for case in cases:
        for direction, need in case.needs.items():
            ours, theirs = (statistics.median(times[case.name, direction, is_ours][1:]) for is_ours in (True, False))
            rows.append(OpTiming(case.name, direction, ours, theirs, max(need.bytes / bandwidth, need.flops / flops)))
    return rows, flops, bandwidth


def mask_shares(rows: Sequence[OpTiming]) -> dict[str, float]:
    """Attention's time under each mask, forward and backward, over its time under none."""

    def seconds(mask: str) -> float:
        return sum(row.seconds for row in rows if row.op == f"attention, {mask}")

    return {mask: seconds(mask) / seconds("bidirectional") for mask in ("causal", "reverse")}
