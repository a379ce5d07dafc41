"""Advice on a key that is not known."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

_NEAR = 0.75  # difflib's ratio: one wrong letter in four


def advice_on(key: str, keys: Collection[str], other_names: Mapping[str, str] | None = None) -> str:
    """The key that was probably meant, or else those to choose from. `other_names` maps more spellings to keys."""
    key = key.lower().replace("-", "_")[:100]
    if meant := _meant(key.rpartition(".")[2], keys, other_names or {}):
        return f"The nearest is {get_close_matches(key, meant, n=1, cutoff=0)[0]}."
    section = key.rpartition(".")[0]
    below = [known.removeprefix(f"{section}.") for known in keys if known.startswith(f"{section}.")]
    listing = ", ".join(dict.fromkeys(known.partition(".")[0] for known in below or keys))
    return f"The keys {f'under {section} ' if below else ''}are {listing}."


def _meant(name: str, keys: Collection[str], other_names: Mapping[str, str]) -> list[str]:
    """Only last names are compared: a shared section would make any two keys look alike."""
    endings = {known.rpartition(".")[2]: known.rpartition(".")[2] for known in keys} | dict(other_names)
    swapped = [spelling for spelling in endings if sorted(spelling) == sorted(name)]
    near = get_close_matches(name, endings, n=1, cutoff=_NEAR) or swapped
    undotted = [known for known in keys if known.replace(".", "_") == name.strip("_")]
    return undotted or [known for known in keys if near and f".{known}".endswith(f".{endings[near[0]]}")]
