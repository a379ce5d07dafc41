"""Folders that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from paribus.engine.core.exceptions import TrainingError, cannot_write

PARTIAL = ".*.partial"  # the pattern of what a killed process can leave beside the folder


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the name `path`, which is new or empty, once its files are on disk."""
    path = path.resolve()
    partial = path.with_name(PARTIAL.replace("*", f"{path.name}-{secrets.token_hex(4)}"))
    partial.mkdir(parents=True)
    try:
        yield partial
        mode = partial.stat().st_mode & 0o666
        for file in partial.rglob("*"):
            if file.is_file():
                file.chmod(mode)  # safetensors makes its files private, whatever the umask
            _sync(file)
        _sync(partial)
        partial.rename(path)
        _sync(path.parent)
    except (OSError, SafetensorError) as error:
        raise TrainingError(cannot_write(path, error)) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_folder(path: Path) -> None:
    """Rename it first, so that a kill midway leaves nothing that looks like a damaged folder."""
    shutil.rmtree(path.rename(path.with_name(PARTIAL.replace("*", path.name))))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
