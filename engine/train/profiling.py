"""Where the time of training steps goes: a table by op, a Chrome trace, and NVTX ranges for Nsight.

The table does not come from `torch.profiler`, which cannot time a GPU while Nsight does: CUPTI takes one subscriber.
"""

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


@dataclass(frozen=True)
class OpTime:
    name: str
    calls: int
    seconds: float
    share: float


def timestamp(device: torch.device) -> Any:
    """On a GPU, of when the work queued so far is done. It does not wait for that."""
    if device.type == "cuda":
        return torch.cuda.current_stream().record_event(torch.cuda.Event(True))
    return time.perf_counter()


def elapsed(start: Any, end: Any) -> float:
    """The seconds between two timestamps."""
    if isinstance(end, float):
        return float(end - start)
    end.synchronize()
    return float(start.elapsed_time(end) / 1000)


@contextmanager
def profile(trainer: Trainer, trace: Path | None) -> Iterator[list[OpTime]]:
    """Profile the steps inside, and then fill the list. Under Nsight, give no `trace`."""
    device, ops, apex = trainer.world.device, trainer.compute.ops, trainer.optimizer.apex
    spans, rows = defaultdict(list), list[OpTime]()

    @contextmanager
    def region(name: str) -> Iterator[None]:
        nvtx = torch.cuda.nvtx.range(name) if device.type == "cuda" else nullcontext()
        with torch.profiler.record_function(name), nvtx:
            start = timestamp(device)
            yield
            spans[name].append((start, timestamp(device)))

    trainer.compute.ops = replace_ops(ops, **{name: region(name)(getattr(ops, name)) for name in OP_NAMES})
    trainer.optimizer.apex = apex and region("update")(apex)
    trainer.replays = False  # a graph has no ops to time
    try:
        with torch.profiler.profile() if trace else nullcontext() as tracer, region("steps"):
            yield rows
    finally:
        trainer.compute.ops, trainer.optimizer.apex, trainer.replays = ops, apex, True
    if tracer:
        tracer.export_chrome_trace(str(trace))

    seconds = {name: sum(elapsed(*span) for span in each) for name, each in spans.items()}
    whole = seconds.pop("steps")
    times = sorted(seconds.items(), key=lambda item: -item[1])
    times.append(("everything else", whole - sum(seconds.values())))  # Python, copies and waiting
    rows += [OpTime(name, len(spans[name]), value, value / whole) for name, value in times]


def table(rows: list[OpTime], steps: int) -> Table:
    result = Table(["region", "calls a step", "ms a step", "share"])
    for row in rows:
        calls = f"{row.calls / steps:g}" if row.calls else ""
        result.add_row(row.name, calls, f"{1000 * row.seconds / steps:.2f}", f"{row.share:.1%}")
    result.add_row("step", "", f"{1000 * sum(row.seconds for row in rows) / steps:.2f}", "100.0%")
    return result
