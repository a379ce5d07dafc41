"""Where a split's files lie, in GLUE's own layout or in Hugging Face's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.tasks.catalog import GLUE, Task
from paribus.data.tasks.spelling import RARER_DEV_NAMES, fold

DATA_FILE = re.compile(
    r"(?P<stem>\w.*?)(?:-(?P<shard>\d+)-of-(?P<shards>\d+)(?:-\w+)?)?"
    r"(?P<form>\.(?:tsv|csv|txt|jsonl?|parquet)(?:\.(?:gz|bz2|xz|zstd?))?)",
    re.IGNORECASE,
)
_STEMS = {
    "train": ("train",),
    "dev": ("dev", "validation", "dev_matched", "validation_matched"),
    "test": ("test", "test_matched"),
    "dev_mismatched": ("dev_mismatched", "validation_mismatched"),
    "test_mismatched": ("test_mismatched",),
    "ax": ("diagnostic", "ax"),
}
# Beside a file with one of the names above, such a file is rather a part of train that the user held out.
_RARER_STEMS = {
    "dev": tuple(name + ending for name in RARER_DEV_NAMES for ending in ("", "_matched")),
    "dev_mismatched": tuple(f"{name}_mismatched" for name in RARER_DEV_NAMES),
}


class MissingSplitError(DataError):
    """A split has no file at all, as opposed to a bad one."""


def find_copies(task: Task, folder: Path, split: str) -> list[list[Path]]:
    """Each copy of the split that is there, as its shards in order. There is at least one."""
    if split not in task.splits:
        raise MissingSplitError(f"The task {task.name} has no {split} split, only {', '.join(task.splits)}.")
    if task.files:
        if not task.files[split].is_file():
            raise MissingSplitError(
                f"{task.files[split]}, the {split} file of the task {task.name}, is not there. "
                "Paths start from the folder of the task's YAML file."
            )
        return [[task.files[split]]]
    if not folder.is_dir():
        raise MissingSplitError(f"{folder} is not a folder. Give the one that holds {task.title} and the other tasks.")

    homes = _folders(folder, task.name)
    if not homes and fold(folder.resolve().name) in GLUE.keys() - {task.name}:  # several tasks have the same columns
        raise MissingSplitError(f"{folder} is another task's folder. Give the one that holds {task.title}.")
    places = [(home, _STEMS[split]) for home in homes or [folder]]
    if split == "ax":
        root = folder.resolve().parent if fold(folder.resolve().name) == task.name and not homes else folder
        places += [(home, (*_STEMS[split], "test")) for home in _folders(root, *_STEMS[split])]
        places += [(root, _STEMS[split])] if homes or root != folder else []
    for tried in (places, [(home, _RARER_STEMS.get(split, ())) for home, _ in places]):
        if copies := [copy for home, stems in tried for copy in _copies(home, stems)]:
            return copies

    home = folder if split == "ax" or not homes else homes[0]
    stem = f"{split}_matched" if task.name == "mnli" and split in ("dev", "test") else split
    expected = "diagnostic/diagnostic.tsv" if split == "ax" else f"{task.title}/{stem}.tsv"
    found = ", ".join(path.name for path in _children(home)[:12]) or "nothing"
    raise MissingSplitError(
        f"Found no {expected} in {folder}, nor that split as Parquet, JSON Lines or CSV. {home} holds {found}. "
        f"If one of those is the split, name it {Path(expected).stem}, with the ending of its form."
    )


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error


def _folders(root: Path, *names: str) -> list[Path]:
    return [path for path in _children(root) if fold(path.name) in names and path.is_dir()]


def _copies(folder: Path, stems: tuple[str, ...]) -> Iterator[list[Path]]:
    copies: dict[tuple[str, str, int], list[tuple[int, Path]]] = defaultdict(list)
    for path in _children(folder):
        if (name := DATA_FILE.fullmatch(path.name)) and fold(name["stem"]) in map(fold, stems):
            copies[name["stem"], name["form"], int(name["shards"] or 0)].append((int(name["shard"] or 0), path))
    for (_, _, count), shards in copies.items():
        if count and len(shards) != count:
            raise DataError(f"{shards[0][1]} is one of {count} shards, but {len(shards)} are there. Copy them again.")
        yield [path for _, path in sorted(shards)]
