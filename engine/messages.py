import os
import sys


def is_first_process() -> bool:
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    """Tell the user, once however many ranks there are. Standard output is kept for results."""
    if is_first_process():
        print(message, file=sys.stderr, flush=True)
