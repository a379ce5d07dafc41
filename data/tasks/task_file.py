"""The YAML file that describes a user's own task."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from paribus.data.io.errors import DataError
from paribus.data.io.yaml_file import VERSION, by_key, listed, read_yaml, validated
from paribus.data.tasks.conll import COLUMN, CONLL_NAME, LABEL, WORD
from paribus.data.tasks.spans import SPAN_LABEL
from paribus.data.tasks.spelling import RARER_DEV_NAMES, fold, fold_label

Metric = Literal["accuracy", "f1", "macro_f1", "span_f1", "matthews", "spearman"]
Level = Literal["sentence", "word"]  # what has a label


def _as_spelled(value: Any) -> Any:
    return re.sub("(?<=.)f1$", "_f1", fold(value)) if isinstance(value, str) else value


_Spelled = BeforeValidator(_as_spelled)
_Columns = Annotated[tuple[str, ...], Field(min_length=1, max_length=2), BeforeValidator(listed)]
_Numbered = Annotated[str, Field(pattern=f"^({COLUMN.pattern})$"), BeforeValidator(lambda value: str(value).lower())]
_NUMBERED = "a column's number from 1, or upos or xpos"


class _Files(BaseModel, frozen=True):
    version: str = VERSION
    name: str
    level: Annotated[Level, _Spelled] = "sentence"
    train: str
    dev: str
    test: str | None = None


class TaskFile(_Files, frozen=True):
    text: _Columns = Field(description="one column, or two as in [premise, hypothesis]")
    label: str
    labels: tuple[str, ...] = Field((), description="a list of the classes, as in [negative, positive]")
    range: tuple[FiniteFloat, FiniteFloat] | None = Field(None, description="the limits of a score, as in [0, 5]")
    metric: Annotated[Metric, _Spelled]


class WordTaskFile(_Files, frozen=True):
    text: _Numbered = Field(WORD, description=_NUMBERED)
    label: _Numbered = Field(LABEL, description=_NUMBERED)
    labels: tuple[str, ...] = Field((), description="a list of the classes, as in [O, B-person, I-person]")
    metric: Annotated[Literal["accuracy", "span_f1"], _Spelled] = Field(description="accuracy or span_f1")


def read_task_file(path: Path) -> TaskFile | WordTaskFile:
    lines = by_key(line._replace(key=_key(line.key)) for line in read_yaml(path, str(path)).below())
    blank = {key for key in TaskFile.model_fields if key in lines and lines[key].value in ("", "~", "null")}
    filled = {key: line for key, line in lines.items() if key not in blank}
    if "level" not in filled and "train" in filled and CONLL_NAME.search(Path(str(filled["train"].value)).name):
        raise DataError(f"{filled['train'].origin}: that is a CoNLL file. Add the line `level: word`.")
    is_on_words = "level" in filled and _as_spelled(filled["level"].value) != "sentence"
    task = validated(WordTaskFile if is_on_words else TaskFile, filled, str(path), name=path.stem)
    assert isinstance(task, TaskFile | WordTaskFile)
    if conflict := _conflict(task):
        key, cause = conflict
        raise DataError(f"{lines[key].origin if key in lines else path}: {cause}")
    return task


def _key(written: str) -> str:
    return "dev" if written.lower() in ("validation", *RARER_DEV_NAMES) else written.lower()


def _conflict(task: TaskFile | WordTaskFile) -> tuple[str, str] | None:
    """The key at fault and the cause, if the values do not make a task."""
    if not re.fullmatch(r"\w[^/\\:,\x00-\x1f]{0,59}", task.name):
        return "name", f"'{task.name}' cannot name a folder. Set `name` to at most 60 letters, digits, `-` and `_`."
    if isinstance(task, WordTaskFile):
        is_sound = len(set(task.labels) - {""}) == len(task.labels) and not re.search(r"\s", "".join(task.labels))
        if not is_sound:
            return "labels", "each label must be one word, and differ from the others."
        if task.metric == "span_f1" and not all(map(SPAN_LABEL.fullmatch, task.labels)):
            return "labels", "span_f1 needs each label to be O or like B-person."
        return None
    if task.metric == "span_f1":
        return "metric", "span_f1 is for labels on words. Add `level: word`, or choose f1 or macro_f1."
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
        return (
            "metric",
            "f1 needs two `labels`, the positive one last. For more, choose macro_f1, accuracy or matthews.",
        )
    return None
