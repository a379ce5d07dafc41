"""Exit statuses, and errors as one short message."""

import errno
import io
import os
import sys
from pathlib import Path
from typing import Any

import typer

from paribus.data.io.errors import DataError
from paribus.data.io.files import naming
from paribus.engine.core.exceptions import TrainingError, UserError, cannot_write
from paribus.engine.core.messages import is_first_process, say_once, under_torchrun
from paribus.kernels.contract.unavailable import BackendUnavailable

FAILED, MISTAKE, STOPPED = 1, 2, 75  # the last is EX_TEMPFAIL: try again

_BAD_PATH = {errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST}
_BAD_PATH |= {errno.ENAMETOOLONG, errno.ELOOP}
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_UsageError: Any = typer.BadParameter.__base__  # Click's, which Typer does not export


def exit_if_stopped(status: str) -> None:
    """torchrun takes any status but 0 for a crash, and would restart the ranks. There a file tells them apart."""
    if (path := os.environ.get("PARIBUS_STATUS_FILE")) and is_first_process():
        Path(path).parent.mkdir(parents=True, exist_ok=True)  # a dry run makes no folder
        with naming(Path(path)):
            Path(path).write_text(f"{status}\n")
    if status == "stopped" and not under_torchrun():
        raise typer.Exit(STOPPED)


def run_app(app: typer.Typer, name: str) -> None:
    try:
        sys.exit(app(prog_name=name, standalone_mode=False) or 0)
    except _UsageError as error:
        error.show(text := io.StringIO())
        say_once(text.getvalue().rstrip())
        sys.exit(MISTAKE)
    except (DataError, UserError, BackendUnavailable) as error:
        _exit(MISTAKE, str(error))
    except TrainingError as error:
        _exit(FAILED, str(error))
    except OSError as error:
        if error.errno in _NO_ROOM:
            _exit(FAILED, cannot_write(error.filename or "the output", error))
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        _exit(MISTAKE if error.errno in _BAD_PATH else FAILED, message)


def _exit(status: int, message: str) -> None:
    say_once(f"error: {message}")
    sys.exit(status)
