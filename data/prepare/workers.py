"""A pool of processes, one a core.

They are new interpreters, so they inherit no threads and never import the caller's script. Each leaves when its pipe
closes, however the caller died. `ProcessPoolExecutor` does neither, and cannot end a running task.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import TypeVar

from paribus.data.io.errors import DataError
from paribus.data.loader.prefetch import map_ahead

S = TypeVar("S")
T = TypeVar("T")

_BYTES_A_WORKER = 2 << 20  # tokenizing less would not repay its start
_MOST_WORKERS = 64  # one writer keeps up with no more
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Workers:
    count: int  # with none, this process does the work
    threads: ThreadPoolExecutor
    idle: SimpleQueue[Connection]

    def map(self, function: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
        """In order, and only a few items ahead. The function, the items and the results must pickle."""
        if not self.count:
            return map(function, items)
        return map_ahead(self.threads, partial(self._call, function), items, depth=2 * self.count)

    def _call(self, function: Callable[[S], T], item: S) -> T:
        pipe = self.idle.get()
        try:
            pipe.send((function, item))
            result: T | Exception = pipe.recv()
        except (EOFError, OSError) as error:
            raise ChildProcessError("a worker process died, perhaps for lack of memory") from error
        finally:
            self.idle.put(pipe)
        if isinstance(result, Exception):
            raise result
        return result


def worker_count(input_bytes: int) -> int:
    if input_bytes < 2 * _BYTES_A_WORKER:
        return 0
    import joblib  # it counts only the cores that affinity and a container's quota allow

    count: int = min(joblib.cpu_count(), input_bytes // _BYTES_A_WORKER, _MOST_WORKERS)
    return count if count > 1 else 0


@contextmanager
def start_workers(count: int, preload: str) -> Iterator[Workers]:
    """Each imports the module `preload` at once, while the caller gets their work ready."""
    workers = Workers(count, ThreadPoolExecutor(max(count, 1)), SimpleQueue())
    code = f"import sys; sys.path[:] = sys.argv[2:]; import {preload}, {__name__} as w; w.serve(int(sys.argv[1]))"
    with ExitStack() as stack:
        stack.callback(workers.threads.shutdown, cancel_futures=True)
        for _ in range(count):
            ours, theirs = Pipe()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-c", code, str(theirs.fileno()), *sys.path],
                    env=os.environ | _ONE_THREAD,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # so that Ctrl-C reaches only the caller
                )
            stack.callback(process.wait)
            stack.callback(process.kill)
            workers.idle.put(ours)
        yield workers


def serve(descriptor: int) -> None:
    with Connection(descriptor) as pipe, suppress(EOFError, OSError):  # the caller is gone
        while True:
            function, item = pipe.recv()
            try:
                result = function(item)
            except (DataError, OSError) as error:
                result = error
            pipe.send(result)
