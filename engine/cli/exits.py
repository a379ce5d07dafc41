"""Exit statuses, and errors as one short message."""

import errno
import sys

import typer

from paribus.data.io.errors import DataError
from paribus.engine.core.exceptions import TrainingError, UserError
from paribus.engine.core.messages import under_torchrun
from paribus.kernels.contract.unavailable import BackendUnavailable

FAILED, MISTAKE, STOPPED = 1, 2, 75  # the last is EX_TEMPFAIL: try again

_BAD_PATH = {errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST}
_BAD_PATH |= {errno.ENAMETOOLONG, errno.ELOOP}


def exit_if_stopped(status: str) -> None:
    """torchrun takes any status but 0 for a crash, and would restart the ranks. There RUN/status tells them apart."""
    if status == "stopped" and not under_torchrun():
        raise typer.Exit(STOPPED)


def run_app(app: typer.Typer, name: str) -> None:
    try:
        app(prog_name=name)
    except (DataError, UserError, BackendUnavailable) as error:
        _exit(MISTAKE, str(error))
    except TrainingError as error:
        _exit(FAILED, str(error))
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        _exit(MISTAKE if error.errno in _BAD_PATH else FAILED, message)


def _exit(status: int, message: str) -> None:
    sys.stderr.write(f"error: {message}\n")
    sys.exit(status)
