"""How the names of tasks, folders, files and columns are compared."""

import re


def fold(name: str) -> str:
    """Without case, spaces or punctuation: `SST-2` is `sst2`, and `Gold Label` is `gold_label`."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


def fold_label(label: str) -> str:
    """`Not entailment` is `not_entailment`, and `1.0` is `1`. Other signs count, for labels like `-1` and `C++`."""
    label = label.strip().casefold()
    if whole := re.fullmatch(r"(-?\d+)[.,]0+", label):
        return whole[1]
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", "_", label)
