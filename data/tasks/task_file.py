"""The YAML file that describes a user's own task.

Every scalar is read as text and typed by its key. YAML's own guesses would make booleans of the labels yes and no.
"""

import difflib
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, ValidationError

from paribus.data.io.errors import DataError
from paribus.data.io.text import read_lines
from paribus.data.tasks.spelling import fold, fold_label

Metric = Literal["accuracy", "f1", "matthews", "spearman"]

VERSION = "1"
MAX_CHARACTERS = 1 << 20  # of the file, and of its values once aliases are expanded


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _folded(value: Any) -> Any:
    return fold(value) if isinstance(value, str) else value


class TaskFile(BaseModel, frozen=True):
    version: str = VERSION
    name: str
    train: str
    dev: str
    test: str | None = None
    text: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1, max_length=2)]
    label: str
    labels: tuple[str, ...] = ()
    range: tuple[FiniteFloat, FiniteFloat] | None = None
    metric: Annotated[Metric, BeforeValidator(_folded)]


def read_task_file(path: Path) -> TaskFile:
    values, lines = _entries(path)

    def fault(key: str, cause: str) -> DataError:
        return DataError(f"{path}, line {lines[key]}: {cause}" if key in lines else f"{path}: {cause}")

    if values.get("version", VERSION) not in (VERSION, f"{VERSION}.0"):
        raise fault("version", f"version {values['version']} is unknown. This paribus reads version {VERSION}.")
    for key in lines:
        if key not in TaskFile.model_fields:
            near = difflib.get_close_matches(key, TaskFile.model_fields, n=1)
            advice = f"Did you mean `{near[0]}`?" if near else f"The keys are {', '.join(TaskFile.model_fields)}."
            raise fault(key, f"`{key}` is not a key of a task. {advice}")
    try:
        task = TaskFile.model_validate({"name": path.stem, **values})
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        if key not in values:
            raise fault(key, f"`{key}` is missing. A task needs train, dev, text, label and metric.") from None
        raise fault(key, f"`{key}` cannot be {values[key]!r}. {_EXPECTED.get(key, first['msg'])}.") from None
    if conflict := _conflict(task):
        raise fault(*conflict)
    return task


_EXPECTED = {
    "text": "Name one column, or two as in [premise, hypothesis]",
    "labels": "List the classes, as in [negative, positive]",
    "range": "Give the lowest and the highest score, as in [0, 5]",
}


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


def _text(path: Path) -> str:
    lines, size = [], 0
    for line in read_lines(path, Counter()):
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            raise DataError(f"{path} is larger than {MAX_CHARACTERS:,} characters. Give the task's YAML file.")
        lines.append(line)
    return "\n".join(lines)


def _entries(path: Path) -> tuple[dict[str, str | list[str]], dict[str, int]]:
    """The value of each key that has one, and the line of every key."""
    try:
        root = yaml.compose(_text(path), yaml.BaseLoader)
    except RecursionError:
        raise DataError(f"{path} is nested too deeply. A task has `key: value` lines only.") from None
    except yaml.MarkedYAMLError as error:
        line = mark.line + 1 if (mark := error.context_mark or error.problem_mark) else 1
        raise DataError(f"{path}, line {line}: this is not YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise DataError(f"Cannot read {path} as YAML: {error}") from None
    if not isinstance(root, yaml.MappingNode):
        raise DataError(f"{path} has no `key: value` lines. Give the YAML file that describes the task.")

    values: dict[str, str | list[str]] = {}
    lines: dict[str, int] = {}
    size = 0
    for name, node in root.value:
        key, line = name.value.lower() if isinstance(name, yaml.ScalarNode) else "?", name.start_mark.line + 1
        if key in lines:
            raise DataError(f"{path}, line {line}: `{key}` is already set on line {lines[key]}.")
        if len(lines) > 10 * len(TaskFile.model_fields):
            break  # some are unknown, which the caller reports
        lines[key] = line
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise DataError(f"{path}, line {line}: `{key}` holds a nested value. Give a word or a plain list.")
        if (size := size + sum(len(item.value) for item in items)) > MAX_CHARACTERS:
            raise DataError(f"{path}, line {line}: aliases expand to over {MAX_CHARACTERS:,} characters. Use fewer.")
        if isinstance(node, yaml.SequenceNode):
            values[key] = [item.value.strip() for item in items]
        elif node.value.strip() not in ("", "~", "null"):
            values[key] = node.value.strip()
    return values, lines
