"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log."""

import os
import sys
import time
from collections import deque
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 10
_WINDOW = 100  # the steps that speed and time left are taken over


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A run outlives the reader of its log."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class ProgressReport:
    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._recent = deque([(time.monotonic(), 0)], maxlen=_WINDOW + 1)  # when each step ended, and its tokens
        self._next_line = 0.0
        self._console = _Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        columns = BarColumn(bar_width=None), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=self._console, refresh_per_second=2, disable=not self._is_terminal)
        self._task = self._bar.add_task("starting", total=steps)
        self._bar.start()

    @property
    def _is_terminal(self) -> bool:
        return self._console.is_interactive

    def advance(self, step: int, loss: float, tokens: int) -> None:
        now = time.monotonic()
        self._recent.append((now, tokens))
        (since, _), *steps = self._recent
        speed = sum(tokens for _, tokens in steps) / (now - since)
        left = timedelta(seconds=round((now - since) / len(steps) * (self._steps - step)))
        text = f"step {step:,}/{self._steps:,}  loss {loss:.4f}  {speed:,.0f} tokens/s  {left} left"
        self._bar.update(self._task, completed=step, description=text)
        if not self._is_terminal and (now >= self._next_line or step == self._steps):
            self.say(text)
            self._next_line = now + _SECONDS_BETWEEN_LINES

    def say(self, message: str) -> None:
        self._console.print(message)

    def close(self) -> None:
        if self._is_terminal:
            self._bar.stop()
