import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

from paribus.engine.core.messages import under_torchrun

Test = Callable[[], bool]

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
_enclosing: ContextVar[Test | None] = ContextVar("enclosing", default=None)


@contextmanager
def stop_requests(deadline: float | None, is_asked: Test = lambda: False) -> Iterator[Test]:
    """Yield a test for whether a signal came, `time.monotonic()` has passed the deadline, or `is_asked`.

    They nest: a request to stop a study also stops the run that it is working on.
    """
    with _outer_requests() as outer:

        def is_requested() -> bool:
            return outer() or is_asked() or bool(deadline and time.monotonic() >= deadline)

        token = _enclosing.set(is_requested)
        try:
            yield is_requested
        finally:
            _enclosing.reset(token)


def touched(path: Path) -> Test:
    """Whether the file has been touched since now. It serves any number of jobs, since none has to remove it."""

    def stamp() -> int | None:
        try:
            return path.stat().st_mtime_ns
        except (FileNotFoundError, NotADirectoryError):
            return None

    before = stamp()
    return lambda: stamp() not in (before, None)


@contextmanager
def _outer_requests() -> Iterator[Test]:
    if enclosing := _enclosing.get():
        yield enclosing
        return
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        # torchrun passes on the Ctrl-C that its ranks may have had already, so only a lone process counts them.
        if number == signal.SIGINT and number in received and not under_torchrun():
            raise KeyboardInterrupt
        received.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _SIGNALS if in_main_thread}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
