"""Which code is computing, and which results it gives."""

from functools import cache
from importlib import metadata
from pathlib import Path

from paribus.data.io.files import file_digest, json_digest

# Raise it when the same settings and data give other results, beyond rounding. A test holds it to stored losses.
# 2 differs from 1 in the masks of attention's dropout.
NUMERICS = 2

_PACKAGES = ("data", "engine", "kernels")
_NO_PART_IN_RESULTS = ("_root", "audit", "cli", "doctor", "report", "study")


@cache
def code_version() -> str:
    """The release, and a digest of the source that computes. It is the same in a checkout and in its wheel."""
    digests = {}
    for package in _PACKAGES:
        folder = Path(__file__).parents[2] / package
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            if path.suffix in (".py", ".h", ".cpp", ".cu", ".cuh") and name.parts[0] not in _NO_PART_IN_RESULTS:
                digests[f"{package}/{name}"] = file_digest(path)
    return f"{metadata.version('paribus')}+{json_digest(digests)[:12]}"
