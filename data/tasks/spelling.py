"""How the names of tasks, folders, files, columns and labels are compared."""

import re
import string
import unicodedata

RARER_DEV_NAMES = ("val", "valid", "eval", "devel", "development")  # than `dev` and `validation`

_SEPARATORS = re.compile(rf"[\s{re.escape(string.punctuation)}]+")  # not \W, which would take Hindi's vowels too


def fold(name: str) -> str:
    """Without case, spaces or punctuation: `SST-2` is `sst2`, and `Gold Label` is `gold_label`."""
    return _SEPARATORS.sub("", _caseless(name)) or name.strip()


def fold_label(label: str) -> str:
    """`Not entailment` is `not_entailment`, and `1.0` is `1`. Other signs count, for labels like `-1` and `C++`."""
    label = _caseless(label)
    if whole := re.fullmatch(r"(-?\d+)([.,]0+)?(e[+-]0+)?", label):
        return whole[1]
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=\w)", "_", label)


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
