import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from paribus.data.io.files import json_digest


def under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def is_first_process() -> bool:
    return not under_torchrun() or os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    """Tell the user, once however many ranks there are. Standard output is kept for results."""
    if is_first_process():
        say_aloud(message)


def say_aloud(message: str) -> None:
    """For what only this process knows. One write, so that the lines of several do not mix."""
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()


def say_once(message: str) -> None:
    """For what any rank may find, alone or with the others. Each machine shows a given first line once."""
    with first_on_machine(message.partition("\n")[0]) as is_first:
        if is_first:  # the others wait until it is said: once any rank ends with an error, torchrun kills the rest
            say_aloud(message)


@contextmanager
def first_on_machine(work: str) -> Iterator[bool]:
    """True for the first of a machine's ranks to come to this `work`. The others get False once it has succeeded.

    The ranks may never have met, so they keep count in the folder that torchrun makes for each attempt's logs.
    """
    if not under_torchrun() or not (log := os.environ.get("TORCHELASTIC_ERROR_FILE")):
        yield True
        return
    mark = Path(log).parent.with_name(f"done-{json_digest(work)}")
    with ExitStack() as held:
        with suppress(OSError):  # then each rank does the work
            held.enter_context(FileLock(mark.with_suffix(".lock")))
        yield not mark.exists()
        with suppress(OSError):
            mark.touch()
