"""The nine GLUE tasks, and tasks of a user's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from paribus.data.io.errors import DataError
from paribus.data.tasks.conll import read_conll
from paribus.data.tasks.spelling import fold
from paribus.data.tasks.task_file import Level as Level
from paribus.data.tasks.task_file import Metric as Metric
from paribus.data.tasks.task_file import WordTaskFile, read_task_file

Column = tuple[str, ...]  # the names that it goes by, the preferred one first


@dataclass(frozen=True)
class Task:
    name: str
    title: str  # as GLUE's folders and its leaderboard spell it
    metric: Metric
    text_columns: tuple[Column, ...]
    label_column: Column = ("label",)
    labels: tuple[str, ...] = ()  # by class, as the leaderboard spells them; none for regression. F1 is of class 1
    score_range: tuple[float, float] | None = None
    label_aliases: tuple[str, ...] = ()  # by class, Hugging Face's names where they are not the leaderboard's
    implied_header: tuple[str, ...] = ()  # the columns of a file that has no header
    official_rows: Mapping[str, int] = field(default_factory=dict, hash=False)  # by split; GLUE's tasks only
    files: Mapping[str, Path] = field(default_factory=dict, hash=False)  # by split; a user's own task only
    level: Level = "sentence"

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.files or self.official_rows)


def _rows(train: int, dev: int, test: int, **others: int) -> dict[str, int]:
    return {"train": train, "dev": dev, "test": test, **others}


_SENTENCE = (("sentence",),)
_PAIR = (("sentence1",), ("sentence2",))
_BINARY = ("0", "1")
_ENTAILMENT = ("entailment", "not_entailment")

# Classes are in Hugging Face's order, so the numbers in its files are class indices.
_TASKS = (
    Task(
        "cola",
        "CoLA",
        "matthews",
        _SENTENCE,
        labels=_BINARY,
        label_aliases=("unacceptable", "acceptable"),
        implied_header=("source", "label", "mark", "sentence"),
        official_rows=_rows(8_551, 1_043, 1_063),
    ),
    Task(
        "sst2",
        "SST-2",
        "accuracy",
        _SENTENCE,
        labels=_BINARY,
        label_aliases=("negative", "positive"),
        official_rows=_rows(67_349, 872, 1_821),
    ),
    Task(
        "mrpc",
        "MRPC",
        "f1",
        (("#1 String", "sentence1"), ("#2 String", "sentence2")),
        ("Quality", "label"),
        labels=_BINARY,
        label_aliases=("not_equivalent", "equivalent"),
        official_rows=_rows(3_668, 408, 1_725),
    ),
    Task(
        "stsb",
        "STS-B",
        "spearman",
        _PAIR,
        ("score", "label"),
        score_range=(0.0, 5.0),
        official_rows=_rows(5_749, 1_500, 1_379),
    ),
    Task(
        "qqp",
        "QQP",
        "f1",
        (("question1",), ("question2",)),
        ("is_duplicate", "label"),
        labels=_BINARY,
        label_aliases=("not_duplicate", "duplicate"),
        official_rows=_rows(363_846, 40_430, 390_965),
    ),
    Task(
        "mnli",
        "MNLI",
        "accuracy",
        (("sentence1", "premise"), ("sentence2", "hypothesis")),
        ("gold_label", "label"),
        labels=("entailment", "neutral", "contradiction"),
        official_rows=_rows(392_702, 9_815, 9_796, dev_mismatched=9_832, test_mismatched=9_847, ax=1_104),
    ),
    Task(
        "qnli",
        "QNLI",
        "accuracy",
        (("question",), ("sentence",)),
        labels=_ENTAILMENT,
        official_rows=_rows(104_743, 5_463, 5_463),
    ),
    Task("rte", "RTE", "accuracy", _PAIR, labels=_ENTAILMENT, official_rows=_rows(2_490, 277, 3_000)),
    Task(
        "wnli",
        "WNLI",
        "accuracy",
        _PAIR,
        labels=_BINARY,
        label_aliases=("not_entailment", "entailment"),
        official_rows=_rows(635, 71, 146),
    ),
)
GLUE = {task.name: task for task in _TASKS}


def find_task(name: str) -> Task:
    """A GLUE task in any usual spelling, or the task that the YAML file at this path describes."""
    if fold(name) in GLUE:
        return GLUE[fold(name)]
    path = Path(name).expanduser()
    if not path.is_file():
        raise DataError(f"The task '{name}' is neither a YAML file nor one of {', '.join(GLUE)}.")
    own = read_task_file(path)
    if fold(own.name) in GLUE:
        raise DataError(f"{path} describes a task named '{own.name}', as one of GLUE's is. Give it another `name`.")
    names = {"train": own.train, "dev": own.dev, "test": own.test}
    files = {split: path.absolute().parent / Path(file).expanduser() for split, file in names.items() if file}
    if isinstance(own, WordTaskFile):
        labels = own.labels or _labels_in([files["train"], files["dev"]], own)
        return Task(own.name, own.name, own.metric, ((own.text,),), (own.label,), labels, files=files, level="word")
    columns = tuple((column,) for column in own.text)
    return Task(own.name, own.name, own.metric, columns, (own.label,), own.labels, own.range, files=files)


def _labels_in(paths: list[Path], task: WordTaskFile) -> tuple[str, ...]:
    """A file that is not there is reported when its split is read."""
    found = (read_conll(path, task.text, task.label).first_lines for path in paths if path.is_file())
    return tuple(sorted(set[str]().union(*found)))
