"""The files of the inputs that the user named."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from paribus.data.corpus.manifest import MANIFEST, PROGRESS, InputReport
from paribus.data.io.errors import DataError
from paribus.data.prepare.megatron import index_of

_NOT_CORPUS = re.compile(
    r"\..*|__MACOSX|(readme|licen[cs]e)(\.(txt|md|rst))?|dataset_infos?\.json"
    r"|(tokenizer(_config)?|special_tokens_map|added_tokens|encoder)\.json|vocab\.bpe"
    r"|(.*[-_])?(vocab\.txt|vocab\.json|merges\.txt)",
    re.IGNORECASE,
)
# Beside a saved dataset. A cache holds what `map` or `filter` made of the same rows.
_DATASETS_OWN = re.compile(r"state\.json|dataset_dict\.json|cache-.*\.arrow")


@dataclass(frozen=True)
class Input:
    path: Path
    files: list[Path]  # in the order of their names; a Megatron pair is here as its index
    report: InputReport


def list_inputs(paths: Sequence[Path], out: Path) -> list[Input]:
    inputs = []
    seen = {out.resolve()}
    for path in _pairs_once(paths):
        if not (path.is_file() or path.is_dir()):
            found = "is read more than once, so it cannot be a pipe" if path.exists() else "does not exist"
            raise DataError(f"The input {path} {found}. Give a file or a folder.")
        report = InputReport(path=os.fsencode(path).decode(errors="replace"))
        inputs.append(Input(path, list(_files(path, seen, report.notes)), report))
    return inputs


def _pairs_once(paths: Sequence[Path]) -> list[Path]:
    """A pair may be named by its prefix, by either file, or by both."""
    named = set(paths)
    return [index or path for path in paths if (index := index_of(path)) == path or index not in named]


def _files(path: Path, seen: set[Path], notes: Counter[str]) -> Iterator[Path]:
    if (real := path.resolve()) in seen:
        if not path.is_dir():
            notes["skipped files that were already read"] += 1
        return
    seen.add(real)
    if not path.is_dir():
        yield path
        return
    if (path / "tokenizer.json").is_file() and any((path / name).is_file() for name in (MANIFEST, PROGRESS)):
        notes["skipped prepared corpora"] += 1
        return
    is_dataset = any((path / name).is_file() for name in ("dataset_info.json", "dataset_dict.json"))
    for child in sorted(path.iterdir()):
        if _NOT_CORPUS.fullmatch(child.name):
            notes["skipped hidden, README, licence and tokenizer files"] += 1
        elif is_dataset and _DATASETS_OWN.fullmatch(child.name):
            notes["skipped state and cache files of `datasets`"] += 1
        elif not (child.is_file() or child.is_dir()):
            raise DataError(f"{child} is a broken link, a pipe or a device. Mend it, or move it out of {path}.")
        elif index_of(child) in (None, child):
            yield from _files(child, seen, notes)
