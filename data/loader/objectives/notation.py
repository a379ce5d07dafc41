"""How an objective is written in settings and in stored files.

    mlm                      a built-in one
    {mntp: 15, l2r: 1}       a mixture, or phases
    rare/mlm@3fa9c2d1e0ab    a plug-in's: its name, the built-in one that it is like, and the digest of its file

The last says all that fine-tuning and exports need, so they do without the file.
"""

import math
import re
from collections.abc import Iterable

NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
PLUGIN = re.compile(rf"(?P<name>{NAME.pattern})/(?P<like>\w+)@(?P<digest>[0-9a-f]{{12}})")
_PAIR = re.compile(r"\s*([^\s:]+)\s*:\s*((?:\d[\d_]*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*")


def is_mapping(text: str) -> bool:
    return text.startswith("{") and text.endswith("}")


def pairs(text: str) -> list[tuple[str, float]]:
    matches = [_PAIR.fullmatch(item) for item in text[1:-1].replace('"', "").replace("'", "").split(",")]
    found = [(match[1], float(match[2].replace("_", ""))) for match in matches if match]
    if not is_mapping(text) or len(found) < len(matches) or not all(0 < number < math.inf for _, number in found):
        raise ValueError("should give each objective a number above 0, as in {mntp: 15, l2r: 1} or {l2r: 0.25}")
    return found


def mapping(items: Iterable[tuple[str, float]]) -> str:
    return "{" + ", ".join(f"{name}: {number:.15g}" for name, number in items) + "}"


def plain(text: str) -> str:
    """As the user wrote it."""
    return PLUGIN.sub(r"\g<name>", text)


def digests(text: str) -> list[str]:
    return [plugin["digest"] for plugin in PLUGIN.finditer(text)]


def word(name: str) -> str:
    """For the name of a folder."""
    return plain("+".join(part for part, _ in pairs(name)) if is_mapping(name) else name)
