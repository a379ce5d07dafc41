"""Which code is computing."""

from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from paribus.data.files import file_digest, json_digest

_PACKAGES = ("data", "engine", "kernels")
_NO_PART_IN_RESULTS = ("_root", "cli", "doctor", "report", "study")


@cache
def code_version() -> str:
    """The release, and a digest of the source that decides results. It is the same in a checkout and in its wheel."""
    digests = {}
    for package in _PACKAGES:
        folder = Path(import_module(f"paribus.{package}.errors").__file__ or "").parent
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            if path.suffix in (".py", ".h", ".cpp") and name.parts[0] not in _NO_PART_IN_RESULTS:
                digests[f"{package}/{name}"] = file_digest(path)
    return f"{metadata.version('paribus')}+{json_digest(digests)[:12]}"
