"""Work ahead in a background thread."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")


def prefetch(make: Callable[[S], T], indices: Iterable[S], depth: int = 2) -> Generator[T, None, None]:
    """Yield `make(index)` in order, working up to `depth` ahead. An exception arrives in its result's place."""
    pool = ThreadPoolExecutor(max_workers=1, thread_name_prefix="prefetch")
    pending: deque[Future[T]] = deque()
    try:
        for index in indices:
            pending.append(pool.submit(make, index))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
