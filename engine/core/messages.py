import os
import sys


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
