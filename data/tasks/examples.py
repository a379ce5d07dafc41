"""A split's texts and labels, the same from every form of its files."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.io.plurals import counted
from paribus.data.loader.batches import Targets
from paribus.data.tasks.catalog import Level, Task
from paribus.data.tasks.conll import read_conll
from paribus.data.tasks.labels import WITHHELD, read_classes, read_scores, read_word_classes
from paribus.data.tasks.layouts import find_copies
from paribus.data.tasks.spelling import fold_label
from paribus.data.tasks.tables import Columns, read_table

Say = Callable[[str], None]

# A file may lose this many rows to one cause, or this share if that is more. Beyond it the file is being misread.
SKIPPED_ROWS, SKIPPED_SHARE = 10, 0.05


@dataclass(frozen=True)
class Examples:
    texts: list[tuple[str, ...]]  # one or two each, or a sentence's words
    labels: Targets | None  # classes or scores, of each example or of each word; None for a test split
    fingerprint: str  # of the texts and labels only
    level: Level = "sentence"

    @classmethod
    def of(cls, texts: list[tuple[str, ...]], labels: Targets | None = None, level: Level = "sentence") -> Examples:
        content = [texts, None if labels is None else labels.tolist()]
        return cls(texts, labels, json_digest(content if level == "sentence" else [*content, level]), level)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Sequence[int]) -> Examples:
        places = list(rows)
        if self.level == "word":
            starts = list(accumulate(map(len, self.texts), initial=0))
            places = [word for row in rows for word in range(starts[row], starts[row + 1])]
        labels = None if self.labels is None else self.labels[places]
        return Examples.of([self.texts[row] for row in rows], labels, self.level)


def _warn(message: str) -> None:
    print(message, file=sys.stderr)


def read_examples(task: Task, folder: Path, split: str, say: Say = _warn) -> Examples:
    """Read a split from the folder of all GLUE tasks, or the task's own. A user's task names its files instead."""
    first, *others = find_copies(task, folder, split)
    if task.level == "word":
        return _read_words(task, first[0], split, say)
    examples = _read_shards(task, first, split, say)
    for other in others:
        if _read_shards(task, other, split, lambda message: None).fingerprint != examples.fingerprint:
            raise DataError(f"{first[0]} and {other[0]} hold different {split} examples. Move one of them away.")
    if len(examples) != (official := task.official_rows.get(split, len(examples))):
        found = counted(len(examples), "example")
        say(f"{first[0]} gives {found}, where the official {task.title} has {official:,}.")
    return examples


def _read_words(task: Task, path: Path, split: str, say: Say) -> Examples:
    words = read_conll(path, task.text_columns[0][0], None if split == "test" else task.label_column[0])
    for note in words.notes:
        say(note)
    labels = np.array(read_word_classes(task, path, words), np.int32) if words.labels else None
    return Examples.of(words.sentences, labels, "word")


def _read_shards(task: Task, paths: list[Path], split: str, say: Say) -> Examples:
    labelled = split == "train" or split.startswith("dev")
    columns = [*task.text_columns, task.label_column] if labelled else task.text_columns
    texts: list[tuple[str, ...]] = []
    labels: list[float] = []
    numbers: list[str] = []
    for path in paths:
        table = read_table(path, columns, task.implied_header if labelled else ())
        _check_joined(table, say)
        _check_broken(table, split, say)
        numbers += table.numbers
        if labelled:
            found = read_classes(task, table) if task.labels else read_scores(task, table)
            _check_unlabelled(table, found, split, say)
            texts += [row[:-1] for row, label in zip(table.rows, found, strict=True) if label is not None]
            labels += [label for label in found if label is not None]
        else:
            texts += table.rows
        for note, count in table.notes.items():
            say(f"{path}: {note}: {count:,}.")
    if not texts:
        raise DataError(f"{paths[0]} has no rows below its header.")
    for index, column in enumerate(task.text_columns):
        if not any(example[index] for example in texts):
            raise DataError(f"{paths[0]}: the column `{column[0]}` is empty in every row.")
    targets: Targets = np.array(labels, np.int32) if task.labels else np.array(labels, np.float32)
    examples = Examples.of(texts, targets if labelled else None)
    # The leaderboard knows a row by its index, so a file that was sorted in a spreadsheet is put back in order.
    order = None if task.files else _numbered_order(numbers, len(texts))
    return examples.take(order) if order else examples


def _check_joined(table: Columns, say: Say) -> None:
    """It is valid CSV, and so may be meant."""
    if table.joined:
        first, last, rows = max(table.joined, key=lambda span: span[2])
        others = [f"{start} to {end}" for start, end, _ in table.joined if start != first]
        more = f" The same holds for lines {', '.join(others[:5])}{' and more' * (len(others) > 5)}." if others else ""
        say(
            f"warning: {table.file.path}, lines {first} to {last} are one row, but look like {rows:,}. If the quote "
            f"on line {first} is part of a text, double it and wrap that cell in quotes. Likewise on line {last}.{more}"
        )


def _check_broken(table: Columns, split: str, say: Say) -> None:
    if table.broken and split != "train":
        raise _needed(table, *table.broken[0], split)
    _skip(table, table.broken, len(table.broken) + len(table.rows), "broken", say)


def _check_unlabelled(table: Columns, labels: Sequence[float | None], split: str, say: Say) -> None:
    faults = []
    for place, row, label in zip(table.places, table.rows, labels, strict=True):
        if label is None:
            faults.append((place, f"{row[-1]!r} stands for no label" if row[-1] else "the label is empty"))
            if split != "train" and fold_label(row[-1]) not in WITHHELD:
                raise _needed(table, *faults[-1], split)
    _skip(table, faults, len(labels), "unlabelled", say)


def _needed(table: Columns, place: int, cause: str, split: str) -> DataError:
    return DataError(f"{table.where(place)}: {cause}. Mend it: leaving out a {split} row would change the results.")


def _skip(table: Columns, faults: list[tuple[int, str]], rows: int, kind: str, say: Say) -> None:
    if not faults:
        return
    place, cause = faults[0]
    report = f"{table.where(place)}: {cause}. {kind.capitalize()} rows: {len(faults):,} of {rows:,}"
    if len(faults) == rows or len(faults) > max(SKIPPED_ROWS, SKIPPED_SHARE * rows):
        raise DataError(f"{report}, too many to skip. Mend or remove them.")
    say(f"{report}, skipped.")


def _numbered_order(numbers: list[str], count: int) -> list[int] | None:
    """The rows in the order of their own numbers, if those are 0 to count - 1 in some other order than the file's."""
    expected = [str(number) for number in range(count)]
    if len(numbers) != count or numbers == expected:
        return None
    rows = {fold_label(number): row for row, number in enumerate(numbers)}
    return [rows[number] for number in expected] if rows.keys() == set(expected) else None
