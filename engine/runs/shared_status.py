"""The status of a folder that several jobs work in, as they do in a grid or a study."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from paribus.data.io.files import write_text
from paribus.engine.runs.run import STATUS


@contextmanager
def job_in(folder: Path, lock: FileLock, outcome: Callable[[], str], is_asked: Callable[[], bool]) -> Iterator[None]:
    """The folder is `running` until its last job ends, and then has that job's `outcome`. `lock` is the folder's.

    A stop that `is_asked` of all jobs is written at once.
    """
    own = FileLock(folder / f".job-{secrets.token_hex(8)}.lock")
    try:
        with lock:
            own.acquire()
            write_text(folder / STATUS, "running\n")
        yield
    finally:
        with suppress(OSError), lock:  # on a full disk, the error that ended the job matters more
            own.release()
            if not _has_jobs(folder) or (is_asked() and outcome() == "stopped"):
                write_text(folder / STATUS, f"{outcome()}\n")
        own.release()


def _has_jobs(folder: Path) -> bool:
    """Each job holds a lock. Those that no one holds are removed."""
    for path in folder.glob(".job-*.lock"):
        try:
            with FileLock(path, timeout=0):
                path.unlink()
        except Timeout:
            return True
    return False
