"""Work ahead in background threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")


def prefetch(make: Callable[[S], T], indices: Iterable[S], depth: int = 2) -> Generator[T, None, None]:
    """`map_ahead` in one thread, which ends when this is closed."""
    pool = ThreadPoolExecutor(max_workers=1, thread_name_prefix="prefetch")
    try:
        yield from map_ahead(pool, make, indices, depth)
    finally:
        pool.shutdown(cancel_futures=True)


def map_ahead(pool: Executor, make: Callable[[S], T], items: Iterable[S], depth: int) -> Iterator[T]:
    """Yield `make(item)` in order, working up to `depth` ahead. An exception arrives in its result's place."""
    pending: deque[Future[T]] = deque()
    for future in _submitted(pool, make, items):
        pending.append(future)
        if len(pending) > depth:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _submitted(pool: Executor, make: Callable[[S], T], items: Iterable[S]) -> Iterator[Future[T]]:
    try:
        for item in items:
            yield pool.submit(make, item)
    except Exception as error:  # of `items`, and it must not overtake an earlier item's
        failed: Future[T] = Future()
        failed.set_exception(error)
        yield failed
