import os
import sys
from contextlib import ExitStack, suppress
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
    """For what any rank may find, alone or with the others. Each machine shows a given first line once.

    The ranks may never have met, so they keep count in the folder that torchrun makes for each attempt's logs.
    """
    with ExitStack() as held:
        if under_torchrun() and (log := os.environ.get("TORCHELASTIC_ERROR_FILE")):
            mark = Path(log).parent.with_name("said-" + json_digest(message.partition("\n")[0]))
            with suppress(OSError):
                # Held until it is said: once any rank ends with an error, torchrun kills the rest.
                held.enter_context(FileLock(mark.with_suffix(".lock")))
                if mark.exists():
                    return
                mark.touch()
        say_aloud(message)
