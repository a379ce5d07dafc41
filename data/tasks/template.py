"""The YAML file to write for a table that was given in its place."""

from pathlib import Path
from typing import Any

import yaml

from paribus.data.io.errors import DataError
from paribus.data.tasks.catalog import GLUE
from paribus.data.tasks.conll import CONLL_NAME, read_conll
from paribus.data.tasks.labels import MISSING, NUMBER
from paribus.data.tasks.layouts import DATA_FILE
from paribus.data.tasks.spans import SPAN_LABEL
from paribus.data.tasks.spelling import fold, fold_label
from paribus.data.tasks.tables import read_columns

_MOST_CLASSES = 20  # more numbers than this are scores
_MOST_LISTED = 500  # a column with more names is a wrong guess
_LABEL_NAMES = ("label", "labels", "target", "class", "score")


def describe_table(path: Path) -> str | None:
    """A task that guesses the columns. None unless the file is a table or CoNLL, by its name and its content."""
    try:
        keys = _of_words(path) if CONLL_NAME.search(path.name) else _of_table(path)
    except DataError:
        return None
    if not keys:
        return None
    stem = path.name.partition(".")[0]
    stem += "-task" * (fold(stem) in GLUE)  # a task takes its name from this file
    description = {"train": path.name, "dev": f"dev-{path.name}", **keys}
    style = None if "labels" in description else False  # None puts whatever has only scalars on one line
    moved = f"sentences to dev-{path.name}" if "level" in keys else f"rows to dev-{path.name}, below any header"
    return (
        f"{path} holds examples, and a task is a YAML file that describes them. Move some {moved}. "
        f"Then check these guesses, save them as {path.with_name(stem)}.yaml, and give that file.\n\n"
        + yaml.safe_dump(description, sort_keys=False, default_flow_style=style, allow_unicode=True).rstrip()
    )


def _of_words(path: Path) -> dict[str, Any]:
    has_spans = all(map(SPAN_LABEL.fullmatch, read_conll(path).first_lines))
    return {"level": "word", "metric": "span_f1" if has_spans else "accuracy"}


def _of_table(path: Path) -> dict[str, Any] | None:
    columns = read_columns(path) if DATA_FILE.fullmatch(path.name) else {}
    if len(columns) < 2 or any(": " in name or len(cells) < 2 for name, cells in columns.items()):  # YAML, or its JSON
        return None
    text = max(columns, key=lambda name: sum(map(len, columns[name])))
    others = [name for name in columns if name != text]
    values = {
        name: {fold_label(cell): cell for cell in columns[name] if cell.lower() not in MISSING} for name in others
    }
    label = min(others, key=lambda name: (fold(name) not in _LABEL_NAMES, len(values[name]) < 2, len(values[name])))
    return {"text": text, "label": label} | _kind(sorted(values[label].values()))


def _kind(values: list[str]) -> dict[str, Any]:
    are_numbers = all(NUMBER.fullmatch(value.lower()) for value in values)
    are_whole = all(fold_label(value).lstrip("-").isdigit() for value in values)
    if are_numbers and (len(values) > _MOST_CLASSES or not are_whole):
        return {"metric": "spearman"}
    return {"labels": values[:_MOST_LISTED], "metric": "accuracy"}
