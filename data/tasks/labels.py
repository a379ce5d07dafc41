"""The label column as classes or scores. None stands for a row that has no label."""

import re
from pathlib import Path

import numpy as np

from paribus.data.io.errors import DataError
from paribus.data.io.plurals import counted
from paribus.data.tasks.catalog import Task
from paribus.data.tasks.conll import TaggedWords
from paribus.data.tasks.spans import SPAN_LABEL
from paribus.data.tasks.spelling import fold_label
from paribus.data.tasks.tables import Columns

WITHHELD = ("-", "-1")  # MultiNLI's and Hugging Face's marks for a row on which the annotators had no majority

MOST_WORD_LABELS = 4096  # a run's predictions have a number for each, on every word

MISSING = ("", "nan", "n/a", "na", "null")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


def read_classes(task: Task, table: Columns) -> list[int | None]:
    classes: dict[str, int | None] = dict.fromkeys(MISSING + WITHHELD)
    for names in (("false", "true") if task.labels == ("0", "1") else (), task.label_aliases, task.labels):
        classes |= {fold_label(name): index for index, name in enumerate(names)}
    cells = [row[-1] for row in table.rows]
    folded = {cell: fold_label(cell) for cell in dict.fromkeys(cells)}

    stored = [fold_label(name) for name in table.class_names]
    if stored and all(classes.get(name) is not None for name in stored):
        classes |= {str(number): classes[name] for number, name in enumerate(stored)}
    elif "0" not in classes and _numbered_by_hugging_face(task, table, set(folded.values())):
        classes |= {str(index): index for index in range(len(task.labels))}
        if "idx" not in table.header:
            table.notes[f"rows whose numbers are read, from 0, as {', '.join(task.labels)}"] = len(cells)

    for cell, name in folded.items():
        if name not in classes:
            numbered = name.isdigit() and not task.labels[0].isdigit()
            advice = "Tools number classes in different orders, so write their names." if numbered else ""
            where, labels = table.where(table.places[cells.index(cell)]), ", ".join(task.labels[:20])
            raise DataError(f"{where}: the label {cell[:40]!r} is not one of {labels}. {advice}".rstrip())
    return [classes[folded[cell]] for cell in cells]


def read_word_classes(task: Task, path: Path, words: TaggedWords) -> list[int]:
    """Letter case counts, as it does in the tag sets of morphology."""
    classes = {name: index for index, name in enumerate(task.labels)}
    for name, line in words.first_lines.items():
        fault = f"{path}, line {line}: the label {name[:40]!r} is not"
        if name not in classes:
            raise DataError(f"{fault} one of {', '.join(task.labels[:20])}. Mend it, or add it to `labels`.")
        if task.metric == "span_f1" and not SPAN_LABEL.fullmatch(name):
            raise DataError(
                f"{fault} O or like B-person, as span_f1 needs. Mend it, or choose another column or metric."
            )
    if not 2 <= len(classes) <= MOST_WORD_LABELS:
        raise DataError(
            f"{task.name} has {counted(len(classes), 'label')}, such as {task.labels[0][:40]!r}, and a task takes 2 to "
            f"{MOST_WORD_LABELS:,}. Check that `label` gives the right column of {path}."
        )
    return [classes[name] for name in words.labels]


def _numbered_by_hugging_face(task: Task, table: Columns, labels: set[str]) -> bool:
    """Numbers in GLUE's own layout, or among names, were put there by some other tool, in an order of its own."""
    original = "idx" not in table.header and not {"index", "goldlabel"}.isdisjoint(table.header)
    return not task.files and not original and labels.isdisjoint(task.labels)


def read_scores(task: Task, table: Columns) -> list[float | None]:
    cells = [row[-1].lower().replace("\N{MINUS SIGN}", "-") for row in table.rows]
    commas = any("," in cell and NUMBER.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in cells)
    largest = float(np.finfo(np.float32).max)
    low, high = task.score_range or (-largest, largest)
    slack = (high - low) * 1e-7 if task.score_range else 0  # a file of float32 holds 0.1 as a little more

    def score(cell: str, place: int) -> float | None:
        if cell in MISSING:
            return None
        if not NUMBER.fullmatch(cell):
            raise DataError(f"{table.where(place)}: the score {cell[:40]!r} is not a number such as 1234.5.")
        value = float(cell.replace(",", "."))
        grouped = _MAYBE_THOUSANDS.fullmatch(cell)
        if grouped and grouped[1] != ("," if commas else ".") and low <= value * 1000 <= high:
            raise DataError(
                f"{table.where(place)}: the score {cell} may be {value:g} or {value * 1000:g}. Write all scores with "
                "a decimal point and no thousands separator, or give the task a `range` that rules out the larger."
            )
        if not low - slack <= value <= high + slack:
            raise DataError(f"{table.where(place)}: the score {cell} is outside the range of {low:g} to {high:g}.")
        return value

    return [score(cell, place) for cell, place in zip(cells, table.places, strict=True)]
