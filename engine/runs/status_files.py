"""How a run, a grid or a study tells others its state: a word, the error that ended it, and the locks that it holds."""

import fcntl
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from paribus.data.io.errors import DataError
from paribus.data.io.files import write_text
from paribus.engine.core.exceptions import TrainingError, UserError

STATUS, ERROR, HOST = "status", "error.txt", ".host"


def read_note(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_status(folder: Path, status: str) -> None:
    """A folder that is `running` also names the machine, since not every file system shows its locks to others."""
    if status == "running":
        write_text(folder / HOST, f"{socket.gethostname()}\n")
    write_text(folder / STATUS, f"{status}\n")
    if status != "running":
        (folder / HOST).unlink(missing_ok=True)
    if status == "finished":
        (folder / ERROR).unlink(missing_ok=True)


@contextmanager
def noting_errors(path: Path) -> Iterator[None]:
    """Of several ranks the first to fail is kept, since the others only find that it has gone."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        is_explained = isinstance(error, DataError | UserError | TrainingError)
        text = str(error) if is_explained else f"{type(error).__name__}: {error}".removesuffix(": ")
        with suppress(OSError), path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(f"{text}\n")
        raise


def is_held(lock: Path) -> bool | None:
    """None if that cannot be told. Looking writes nothing, and takes a shared lock, which no other look notices."""
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return None
    return False


def take(lock: FileLock, timeout: float = 0) -> AbstractContextManager[object]:
    """Acquire it. Another job can make that time out, but not someone who is looking whether it `is_held`."""
    while True:
        try:
            return lock.acquire(timeout=timeout)
        except Timeout:
            if is_held(Path(lock.lock_file)) is not False:
                raise
        time.sleep(0.01)
