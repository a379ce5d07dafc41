"""Measure in processes of their own, so that no heap, cache or thread pool is shared. This does not import torch."""

import multiprocessing
import signal
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, TypeVar, cast

from paribus.engine.core.exceptions import TrainingError

T = TypeVar("T")

_SECONDS_TO_EXIT = 30


class _Reply(NamedTuple):
    item: Any = None
    is_done: bool = False
    error: Exception | None = None
    trace: str = ""


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    (result,) = in_new_processes(_once, [(function, *arguments)])
    return cast(T, result)


def in_new_processes(generator: Callable[..., Iterator[T]], arguments: Sequence[Any]) -> Generator[T, None, None]:
    """Run a generator in one process for each tuple of arguments, all in step, and yield the items of the first.

    They start when the first item is asked for, and are idle between items. Closing this kills them. So does an error
    in any one, which is raised here, since the others may be waiting for it.
    """
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    try:
        for each in arguments:
            ours, theirs = context.Pipe()
            with theirs:
                (process := context.Process(target=_serve, args=(theirs, generator, each))).start()
            pipes.append(ours)
            processes.append(process)
        while not (reply := _advance(pipes)).is_done:
            yield reply.item
        for process in processes:
            process.join(_SECONDS_TO_EXIT)
    finally:
        for process, pipe in zip(processes, pipes, strict=True):
            process.kill()
            process.join()
            pipe.close()


def _once(function: Callable[..., T], *arguments: Any) -> Iterator[T]:
    yield function(*arguments)


def _advance(pipes: list[Connection]) -> _Reply:
    replies: dict[Connection, _Reply] = {}
    for pipe in pipes:
        with suppress(ConnectionError):  # waiting for its reply will tell
            pipe.send(None)
    while len(replies) < len(pipes):
        pipe = cast(Connection, wait(set(pipes) - replies.keys())[0])
        try:
            replies[pipe] = reply = pipe.recv()
        except (EOFError, ConnectionError):
            raise TrainingError("The process that measures died, perhaps for lack of memory.") from None
        if reply.error:
            raise reply.error from RuntimeError(reply.trace)
    return replies[pipes[0]]


def _serve(pipe: Connection, generator: Callable[..., Iterator[object]], arguments: Sequence[Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers it
    items, reply = generator(*arguments), _Reply()
    with suppress(EOFError, ConnectionError):  # the parent is gone
        while not reply.is_done:
            pipe.recv()
            try:
                reply = _Reply(next(items))
            except StopIteration:
                reply = _Reply(is_done=True)
            except Exception as error:
                reply = _Reply(error=error, trace=traceback.format_exc())
            pipe.send(reply)
