"""Time the cases in turn, from cold caches, and hold them against the roofline."""

import statistics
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
from paribus.engine.train.profiling import elapsed, timestamp

T = TypeVar("T")


@dataclass(frozen=True)
class OpTiming:
    op: str
    direction: str  # forward, backward or both
    seconds: float  # the median
    torch_seconds: float
    roofline_seconds: float  # the longer of moving its bytes and computing its GEMMs


def _from_cold(filler: Tensor, work: Callable[[], T]) -> tuple[T, float]:
    """The result and its seconds, once `filler` has emptied the caches."""
    for _ in range(8 if filler.is_cuda else 1):  # these also keep a GPU busy while the host queues the work
        filler.add_(1)
    start = timestamp(filler.device)
    result = work()
    return result, elapsed(start, timestamp(filler.device))


def in_torch(case: Case, *inputs: Tensor) -> tuple[Tensor, Backward]:
    if case.needs.keys() == {"forward"}:
        return case.theirs(*inputs), lambda _: ()
    out = case.theirs(*(x.requires_grad_() for x in inputs))
    return out, partial(torch.autograd.grad, out, inputs)


def measure(cases: Sequence[Case], workload: Workload, repeats: int) -> tuple[list[OpTiming], float, float]:
    """Also the ceilings in FLOP/s and bytes a second. They take their turn in each round, since machines drift."""
    filler = torch.empty(BEYOND_CACHES, dtype=torch.uint8, device=workload.device)
    times, ceilings = defaultdict(list), []
    for _ in range(1 + repeats):
        ceilings.append((matmul_ceiling(workload, samples=5), memory_ceiling(workload.device)))
        for is_ours in (True, False):
            for case in cases:
                side = case.ours if is_ours else partial(in_torch, case)
                (out, backward), there = _from_cold(filler, partial(side, *(x.clone() for x in case.inputs)))
                back = _from_cold(filler, partial(backward, torch.ones_like(out)))[1]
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

    return {mask: seconds(mask) / seconds("bidirectional") for mask in ("causal", "reverse", "window of 64")}
