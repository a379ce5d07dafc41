"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log."""

import os
import sys
import time
from collections import deque
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from paribus.engine.core.display import scaled
from paribus.engine.train.meter import Meter

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_BARS = 10, 0.2
_WINDOW = 100  # the steps that speed and time left are taken over
_RATES = {"MFLOP/s": 1e6, "GFLOP/s": 1e9, "TFLOP/s": 1e12}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A run outlives the reader of its log."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class ProgressReport:
    def __init__(self, steps: int, meter: Meter) -> None:
        self._steps, self._meter = steps, meter
        self._recent = deque([(time.monotonic(), 0, 0)], maxlen=_WINDOW + 1)  # each step's end, tokens and FLOPs
        self._next_line = 0.0
        self._console = _Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._is_terminal = self._console.is_interactive
        columns = BarColumn(bar_width=None), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=self._console, refresh_per_second=2, disable=not self._is_terminal)
        self._task = self._bar.add_task("starting", total=steps)
        self._bar.start()

    def advance(self, step: int, loss: float, tokens: int, flops: int) -> None:
        self._recent.append((now := time.monotonic(), tokens, flops))
        if now < self._next_line and step < self._steps:
            return
        text = f"step {step:,}/{self._steps:,}  loss {loss:.4f}  {self._pace(self._steps - step)}"
        if self._is_terminal:
            self._bar.update(self._task, completed=step, description=text)
        else:
            self.say(text)
        self._next_line = now + (_SECONDS_BETWEEN_BARS if self._is_terminal else _SECONDS_BETWEEN_LINES)

    def _pace(self, steps_left: int) -> str:
        ends, tokens, flops = zip(*self._recent, strict=True)
        seconds = ends[-1] - ends[0]
        used, left = self._meter.read(sum(flops[1:]) / seconds), seconds / len(ends[1:]) * steps_left
        mfu = f"  MFU {used['mfu']:.0%}" if "mfu" in used else ""
        return (
            f"{sum(tokens[1:]) / seconds:,.0f} tokens/s  {timedelta(seconds=round(left))} left  "
            f"{scaled(used['tflops'] * 1e12, _RATES)}{mfu}  {used['peak_memory_bytes'] / 2**30:.1f} GiB"
        )

    def say(self, message: str) -> None:
        try:
            self._console.print(message)
        except OSError:  # the log's disk is full, and the run's may not be
            self._console.on_broken_pipe()

    def close(self) -> None:
        if self._is_terminal:
            self._bar.stop()
