import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from paribus.engine.messages import under_torchrun

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


@contextmanager
def stop_requests(stop_file: Path | None, deadline: float | None) -> Iterator[Callable[[], bool]]:
    """Yield a test for whether a signal came, the file exists, or `time.monotonic()` has passed the deadline."""
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        # torchrun passes on the Ctrl-C that its ranks may have had already, so only a lone process counts them.
        if number == signal.SIGINT and number in received and not under_torchrun():
            raise KeyboardInterrupt
        received.append(number)

    def is_requested() -> bool:
        return bool(received or (stop_file and stop_file.exists()) or (deadline and time.monotonic() >= deadline))

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _SIGNALS if in_main_thread}
    try:
        yield is_requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
