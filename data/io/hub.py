"""Files by local path or by name on the Hugging Face Hub."""

import re
from collections.abc import Sequence
from concurrent.futures import Future
from fnmatch import fnmatch
from pathlib import Path
from threading import Thread

from paribus.data.io.errors import DataError

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_TIMEOUT_S = 10


def fetch(name: str, patterns: Sequence[str], needed: Sequence[str] = ()) -> Path:
    """A local folder as it is, or else a Hub repository's snapshot with the top-level files that match `patterns`.

    With no network, a cached snapshot serves if it has one of the files `needed`, or by default any that matches.
    """
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path
    if path.is_file():
        raise DataError(f"{name} is a file. Give the folder that holds it, or a name on the Hugging Face Hub.")
    if not _HUB_NAME.fullmatch(name):
        raise DataError(f"'{name}' does not exist. Give a folder, or a name on the Hugging Face Hub.")

    import huggingface_hub as hub

    # The client's network errors share no base class across its releases, hence the broad handlers.
    try:
        wanted = _matching(_listed(name), patterns)
    except Exception as error:
        cached = _cached(name)
        if cached and _matching([file.name for file in cached.iterdir()], needed or patterns):
            return cached
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            raise DataError(
                f"'{name}' is neither a folder nor a repository that you can read on the Hugging Face Hub. "
                "Check the spelling; for a private one, run `hf auth login`."
            ) from error
        includes = " ".join(f"--include '{pattern}'" for pattern in patterns)
        raise DataError(
            f"'{name}' is not a folder, is not cached, and the Hugging Face Hub cannot be reached "
            f"({type(error).__name__}). On a machine with a network, run `hf download {name} {includes} "
            "--local-dir FOLDER`, and give that folder."
        ) from error
    if not wanted:
        raise DataError(f"'{name}' on the Hugging Face Hub has none of {', '.join(patterns)}. Choose another one.")
    try:
        files = [hub.hf_hub_download(name, file) for file in wanted]
    except Exception as error:
        raise DataError(f"Could not download '{name}': {error}. Run the command again to continue.") from error
    return Path(files[0]).parent


def _matching(files: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [file for file in files if "/" not in file and any(fnmatch(file, pattern) for pattern in patterns)]


def _listed(name: str) -> list[str]:
    """A repository's files, by one request: the download functions retry for minutes when there is no network.

    The client's own timeout does not cover looking up the host, and starts anew for each of its addresses.
    """
    import huggingface_hub as hub

    answer: Future[list[str]] = Future()

    def ask() -> None:
        try:
            answer.set_result([file.rfilename for file in hub.model_info(name, timeout=_TIMEOUT_S).siblings or []])
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()  # a pool's thread would hold up the exit
    return answer.result(_TIMEOUT_S)


def _cached(name: str) -> Path | None:
    """The cached snapshot of the main branch. `snapshot_download` would refuse one that lacks any file."""
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    try:
        snapshot = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
    except OSError:
        return None
    return snapshot if snapshot.is_dir() else None
