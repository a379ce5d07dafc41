"""The status of a folder that several jobs work in, as they do in a grid or a study."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from paribus.engine.runs.status_files import ERROR, is_held, noting_errors, write_status

JOBS = ".job-*.lock"  # each job holds one


@contextmanager
def job_in(folder: Path, lock: FileLock, outcome: Callable[[], str], is_asked: Callable[[], bool]) -> Iterator[None]:
    """The folder is `running` until its last job ends, and then has that job's `outcome`. `lock` is the folder's.

    A stop that `is_asked` of all jobs is written at once.
    """
    own = FileLock(path := folder / JOBS.replace("*", secrets.token_hex(8)))
    try:
        with lock:
            own.acquire()
            (folder / ERROR).unlink(missing_ok=True)
            write_status(folder, "running")
        with noting_errors(folder / ERROR):
            yield
    finally:
        with suppress(OSError), lock:  # on a full disk, the error that ended the job matters more
            if not _has_other_jobs(path) or (is_asked() and outcome() == "stopped"):
                write_status(folder, outcome())
            own.release()  # only now, or the folder would look killed for a moment
            path.unlink(missing_ok=True)
        own.release()


def _has_other_jobs(own: Path) -> bool:
    """Removes the locks of those that were killed."""
    others = set(own.parent.glob(JOBS)) - {own}
    dead = {path for path in others if is_held(path) is False}
    for path in dead:
        path.unlink(missing_ok=True)
    return others != dead
