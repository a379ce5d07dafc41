"""Files by local path or by name on the Hugging Face Hub."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from paribus.data.io.errors import DataError

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_TIMEOUT_S = 10


def fetch(name: str, patterns: Sequence[str], needed: Sequence[str] = ()) -> Path:
    """A local folder as it is, or else a Hub repository's snapshot with the top-level files that match `patterns`.

    With no network, a cached snapshot serves if it has one of the files `needed`, which default to `patterns`.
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
        # `snapshot_download` asks with no time-out, so it would wait for ever on a silent network.
        listed = [file.rfilename for file in hub.model_info(name, timeout=_TIMEOUT_S).siblings or []]
    except Exception as error:
        for file in needed or patterns:
            if isinstance(cached := hub.try_to_load_from_cache(name, file), str):
                return Path(cached).parent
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
    wanted = [file for file in listed if "/" not in file and any(fnmatch(file, pattern) for pattern in patterns)]
    if not wanted:
        raise DataError(f"'{name}' on the Hugging Face Hub has none of {', '.join(patterns)}. Choose another one.")
    try:
        files = [hub.hf_hub_download(name, file) for file in wanted]
    except Exception as error:
        raise DataError(f"Could not download '{name}': {error}. Run the command again to continue.") from error
    return Path(files[0]).parent
