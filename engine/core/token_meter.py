"""The progress of preparing a corpus."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def token_meter() -> Iterator[Callable[[int], None]]:
    """Yield a function that shows the tokens so far: in one line on a terminal, and now and then in a log."""
    is_terminal, shown = sys.stderr.isatty(), time.monotonic()
    clear, end, seconds = ("\r\x1b[K", "", 0.2) if is_terminal else ("", "\n", 30)

    def advance(tokens: int) -> None:
        nonlocal shown
        if time.monotonic() - shown > seconds:
            shown = time.monotonic()
            print(f"{clear}{tokens:,} tokens written", end=end, file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        print(clear, end="", file=sys.stderr, flush=True)
