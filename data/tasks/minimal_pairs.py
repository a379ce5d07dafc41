"""Pairs of a good and a bad sentence, from BLiMP's files or a user's tables, and the accuracy of scores on them.

A pair's margin is the good sentence's score less the bad one's. Accuracies are times 100.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.tasks.layouts import DATA_FILE
from paribus.data.tasks.spelling import fold, fold_label
from paribus.data.tasks.text_rows import read_whole_table, to_stderr

_SENTENCES = [
    ("sentence_good", "good", "good_sentence", "grammatical", "acceptable"),
    ("sentence_bad", "bad", "bad_sentence", "ungrammatical", "unacceptable"),
]
_PARADIGM, _PHENOMENON = ("paradigm", "UID"), ("phenomenon", "linguistics_term")
_PUBLISHED_UNDER = {"s-selection": "argument_structure"}
_NOT_DATA = re.compile(r"\..*|(readme|licen[cs]e)(\..*)?|dataset_infos?\.json", re.IGNORECASE)


def credit(margins: ArrayLike) -> NDArray[np.float64]:
    """1 for a pair that is right, 0 for one that is wrong, and a half for a tie."""
    credits: NDArray[np.float64] = np.heaviside(np.asarray(margins, np.float64), 0.5)
    return credits


@dataclass(frozen=True, eq=False)
class MinimalPairs:
    name: str
    groups: NDArray[np.int64]  # for each pair, the number of its file
    good: Sequence[str]
    bad: Sequence[str]
    paradigms: Sequence[str]
    phenomena: Sequence[str]  # empty where none is given
    places: Sequence[str]  # the file and the line, for messages

    def __len__(self) -> int:
        return len(self.good)

    @cached_property
    def fingerprint(self) -> str:
        """Of all that decides the margins and the overall accuracy."""
        return json_digest([self.good, self.bad, self.groups.tolist()])

    def accuracy(self, margins: ArrayLike) -> float:
        """The mean over files."""
        return float(np.mean([*_accuracies(credit(margins), self.groups).values()]))

    def by_paradigm(self, margins: ArrayLike) -> dict[str, float]:
        return _accuracies(credit(margins), self.paradigms)

    def by_phenomenon(self, margins: ArrayLike) -> dict[str, float]:
        """Each is the mean over its paradigms."""
        credits, (paradigms, phenomena) = credit(margins), np.array([self.paradigms, self.phenomena], object)
        members = {name: phenomena == name for name in sorted(set(self.phenomena) - {""})}
        return {
            name: float(np.mean([*_accuracies(credits[own], paradigms[own]).values()])) for name, own in members.items()
        }


def _accuracies(credits: NDArray[np.float64], keys: ArrayLike) -> dict[str, float]:
    names, owners = np.unique(np.asarray(keys, object), return_inverse=True)
    means = 100 * np.bincount(owners, credits) / np.bincount(owners)
    return dict(zip(map(str, names), means.tolist(), strict=True))


class _Pair(NamedTuple):
    good: str
    bad: str
    paradigm: str
    phenomenon: str
    place: str


def read_pairs(path: Path, say: Callable[[str], None] = to_stderr) -> MinimalPairs:
    """From a table, or from those that lie directly in a folder."""
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a table of good and bad sentences, or a folder of such tables.")
    pairs, sizes, seen = list[_Pair](), list[int](), dict[str, Path]()
    for file in _tables_in(path, say) if path.is_dir() else [path]:
        own = _read_file(file, say)
        if (first := seen.setdefault(json_digest([(pair.good, pair.bad) for pair in own]), file)) != file:
            raise DataError(f"{first} and {file} hold the same pairs, which would count twice. Move one of them away.")
        pairs += own
        sizes.append(len(own))
    name = path.resolve().name if path.is_dir() else _stem(path)
    good, bad, paradigms, phenomena, places = zip(*pairs, strict=True)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return MinimalPairs(name, groups, good, bad, _spelled_alike(paradigms), _spelled_alike(phenomena), places)


def _spelled_alike(labels: Sequence[str]) -> list[str]:
    """Each as it first appears, whatever its case."""
    first: dict[str, str] = {}
    spellings = {label: first.setdefault(fold_label(label), label) for label in dict.fromkeys(labels)}
    return [spellings[label] for label in labels]


def _tables_in(folder: Path, say: Callable[[str], None]) -> list[Path]:
    files = [path for path in folder.iterdir() if not path.is_dir() and not _NOT_DATA.fullmatch(path.name)]
    tables = sorted((path for path in files if DATA_FILE.fullmatch(path.name)), key=lambda path: (_stem(path), path))
    if not tables:
        raise DataError(
            f"{folder} holds no .jsonl, .json, .csv, .tsv, .txt or .parquet file, and folders in it are not searched. "
            "Give the folder that holds the files: in BLiMP's repository, that is `data`."
        )
    if others := sorted(set(files) - set(tables)):
        say(f"{folder}: skipped files that are not named as tables, such as {others[0].name!r}: {len(others):,}.")
    return tables


def _read_file(path: Path, say: Callable[[str], None]) -> list[_Pair]:
    table = read_whole_table(path, _SENTENCES, say)
    header = {*table.header, *map(fold, table.file.names)}
    labels = [column for column in (_PARADIGM, _PHENOMENON) if header & {*map(fold, column)}]
    if labels:
        table = read_whole_table(path, [*_SENTENCES, *labels], lambda _: None)
    pairs, stem = [], _stem(path)
    for place, (good, bad, *names) in zip(map(table.where, table.places), table.rows, strict=True):
        if not (good and bad):
            raise DataError(f"{place}: the {'bad' if good else 'good'} sentence is empty. Fill it, or remove the row.")
        given = dict(zip(labels, names, strict=True))
        phenomenon = given.get(_PHENOMENON, "")
        pairs.append(
            _Pair(good, bad, given.get(_PARADIGM) or stem, _PUBLISHED_UNDER.get(phenomenon, phenomenon), place)
        )
    for column, cells in zip(labels, list(zip(*table.rows, strict=True))[2:], strict=True):
        if 0 < (empty := cells.count("")) < len(cells):
            say(f"warning: {path}: rows with no {column[0]}, as merged cells leave them: {empty:,}.")
    return pairs


def _stem(path: Path) -> str:
    return name["stem"] if (name := DATA_FILE.fullmatch(path.name)) else path.stem
