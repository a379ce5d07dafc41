"""Where the time of training steps goes: a table by op, a Chrome trace, and NVTX ranges for Nsight."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from paribus.engine.core.display import Table
from paribus.engine.train.step import Trainer
from paribus.kernels.contract.backend import OP_NAMES, replace_ops

_WHOLE = "steps"


@dataclass(frozen=True)
class OpTime:
    name: str
    calls: int
    seconds: float
    share: float


class Timeline:
    """Times named regions. On a GPU it reads the device's clock, and does not wait for it until the end."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._spans: dict[str, list[tuple[Any, Any]]] = defaultdict(list)

    @contextmanager
    def region(self, name: str) -> Iterator[None]:
        with torch.profiler.record_function(name), torch.cuda.nvtx.range(name) if self._on_gpu else nullcontext():
            start = self._now()
            yield
            self._spans[name].append((start, self._now()))

    def rows(self) -> list[OpTime]:
        """Longest first. The last is all that lies between the regions: Python, copies and waiting."""
        if self._on_gpu:
            torch.cuda.synchronize()
        seconds = {name: sum(map(self._elapsed, spans)) for name, spans in self._spans.items()}
        whole = seconds.pop(_WHOLE)
        rows = [OpTime(name, len(self._spans[name]), value, value / whole) for name, value in seconds.items()]
        rest = whole - sum(seconds.values())
        return [*sorted(rows, key=lambda row: -row.seconds), OpTime("everything else", 0, rest, rest / whole)]

    def _now(self) -> Any:
        return torch.cuda.current_stream().record_event(torch.cuda.Event(True)) if self._on_gpu else time.perf_counter()

    def _elapsed(self, span: tuple[Any, Any]) -> float:
        start, end = span
        return float(start.elapsed_time(end) / 1000 if self._on_gpu else end - start)


@contextmanager
def profile(trainer: Trainer, trace: Path | None) -> Iterator[Timeline]:
    """Profile the steps inside. Nsight and torch's tracer cannot run together, so under Nsight give no `trace`."""
    timeline, ops, apex = Timeline(trainer.world.device), trainer.compute.ops, trainer.optimizer.apex
    trainer.compute.ops = replace_ops(ops, **{name: timeline.region(name)(getattr(ops, name)) for name in OP_NAMES})
    trainer.optimizer.apex = apex and timeline.region("update")(apex)
    trainer.replays = False  # a graph has no ops to time
    try:
        with torch.profiler.profile() if trace else nullcontext() as tracer, timeline.region(_WHOLE):
            yield timeline
    finally:
        trainer.compute.ops, trainer.optimizer.apex, trainer.replays = ops, apex, True
    if tracer:
        tracer.export_chrome_trace(str(trace))


def table(rows: list[OpTime], steps: int) -> Table:
    result = Table(["region", "calls a step", "ms a step", "share"])
    for row in rows:
        calls = f"{row.calls / steps:g}" if row.calls else ""
        result.add_row(row.name, calls, f"{1000 * row.seconds / steps:.2f}", f"{row.share:.1%}")
    result.add_row("step", "", f"{1000 * sum(row.seconds for row in rows) / steps:.2f}", "100.0%")
    return result
