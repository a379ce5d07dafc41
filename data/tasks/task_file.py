"""The YAML file that describes a user's own task."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from paribus.data.io.errors import DataError
from paribus.data.io.yaml_file import VERSION, by_key, listed, read_yaml, validated
from paribus.data.tasks.spelling import RARER_DEV_NAMES, fold, fold_label

Metric = Literal["accuracy", "f1", "macro_f1", "span_f1", "matthews", "spearman"]
_Columns = Annotated[tuple[str, ...], Field(min_length=1, max_length=2), BeforeValidator(listed)]


class TaskFile(BaseModel, frozen=True):
    version: str = VERSION
    name: str
    train: str
    dev: str
    test: str | None = None
    text: _Columns = Field(description="one column, or two as in [premise, hypothesis]")
    label: str
    labels: tuple[str, ...] = Field((), description="a list of the classes, as in [negative, positive]")
    range: tuple[FiniteFloat, FiniteFloat] | None = Field(None, description="the limits of a score, as in [0, 5]")
    metric: Annotated[Metric, BeforeValidator(lambda value: fold(value) if isinstance(value, str) else value)]


def read_task_file(path: Path) -> TaskFile:
    lines = by_key(line._replace(key=_key(line.key)) for line in read_yaml(path, str(path)).below())
    blank = {key for key in TaskFile.model_fields if key in lines and lines[key].value in ("", "~", "null")}
    filled = {key: line for key, line in lines.items() if key not in blank}
    task = validated(TaskFile, filled, str(path), name=path.stem)
    if conflict := _conflict(task):
        key, cause = conflict
        raise DataError(f"{lines[key].origin if key in lines else path}: {cause}")
    return task


def _key(written: str) -> str:
    return "dev" if written.lower() in ("validation", *RARER_DEV_NAMES) else written.lower()


def _conflict(task: TaskFile) -> tuple[str, str] | None:
    """The key at fault and the cause, if the values do not make a task."""
    if not re.fullmatch(r"\w[^/\\:,\x00-\x1f]{0,59}", task.name):
        return "name", f"'{task.name}' cannot name a folder. Set `name` to at most 60 letters, digits, `-` and `_`."
    if len({fold(column) for column in (*task.text, task.label)}) <= len(task.text):
        return "text", "`text` and `label` name the same column twice."
    if task.metric == "spearman":
        if task.labels:
            return "labels", "spearman is for regression, which has no `labels`. Remove them, or choose another metric."
        if task.range and task.range[0] >= task.range[1]:
            return "range", "`range` must go from the lowest score to the highest."
        return None
    if task.range:
        return "range", f"{task.metric} is for classes, which have no `range`. Remove it, or choose spearman."
    if len(task.labels) < 2:
        return "labels" if task.labels else "metric", f"{task.metric} needs `labels`, a list of two classes or more."
    if len(set(map(fold_label, task.labels)) - {""}) < len(task.labels) or re.search("[\t\n\r]", "".join(task.labels)):
        return "labels", "each label must be one line of text, and differ from the others by more than letter case."
    if task.metric == "f1" and len(task.labels) != 2:
        return "metric", "f1 needs two `labels`, the positive one last. For more, choose accuracy or matthews."
    return None
