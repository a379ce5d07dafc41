"""The metrics, times 100."""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

from paribus.data.tasks.catalog import Metric
from paribus.data.tasks.spans import spans_in
from paribus.engine.finetune.grid.grid import TaskRecord

METRIC_NAMES: dict[Metric, str] = {
    "accuracy": "accuracy",
    "f1": "F1",
    "macro_f1": "macro-F1",
    "span_f1": "span F1",
    "matthews": "Matthews correlation",
    "spearman": "Spearman correlation",
}
_OF_CLASSES = {
    "accuracy": accuracy_score,
    "f1": f1_score,
    "macro_f1": partial(f1_score, average="macro"),
    "matthews": matthews_corrcoef,
}


def score(
    metric: Metric,
    predictions: NDArray[np.float32],
    labels: NDArray[Any],
    names: Sequence[str] = (),
    sentences: Sequence[int] = (),
) -> float:
    """From class probabilities or scores. NaN where it is undefined.

    Span F1 also needs the classes' `names`, and the number of words in each of the `sentences`.
    """
    if not np.isfinite(predictions).all():
        return np.nan
    return _score(metric, _answers(predictions), labels, names, sentences)


def constant_score(task: TaskRecord) -> float:
    """The best dev score that one answer to everything achieves."""
    if task.metric in ("matthews", "spearman"):
        return 0.0
    labels = np.array(task.dev_labels, np.int64)
    tried = range(len(task.labels)) if task.metric in ("f1", "span_f1") else [np.bincount(labels).argmax()]
    return max(_score(task.metric, np.full_like(labels, each), labels, task.labels, task.sentences) for each in tried)


def is_constant(predictions: NDArray[np.float32]) -> bool:
    """Whether a run gave one label, or one value, throughout."""
    return len(np.unique(_answers(predictions))) == 1


def sentence_counts(
    metric: Metric, chosen: NDArray[Any], labels: NDArray[Any], names: Sequence[str], sentences: Sequence[int]
) -> NDArray[np.int64]:
    """`[2, sentences]` for labels on words. The metric is the sum of the first row over that of the second."""
    bounds = list(accumulate(sentences, initial=0))
    if metric == "accuracy":
        return np.stack([np.add.reduceat(chosen == labels, bounds[:-1], dtype=np.int64), sentences])
    spelled = ([names[index] for index in classes.astype(np.int64).tolist()] for classes in (chosen, labels))
    found, true = ([spans_in(words[start:end]) for start, end in pairwise(bounds)] for words in spelled)
    return np.array([(2 * len(one & two), len(one) + len(two)) for one, two in zip(found, true, strict=True)]).T


def _answers(predictions: NDArray[np.float32]) -> NDArray[Any]:
    return predictions.argmax(1) if predictions.ndim == 2 else predictions


def _score(
    metric: Metric, answers: NDArray[Any], labels: NDArray[Any], names: Sequence[str], sentences: Sequence[int]
) -> float:
    if metric == "span_f1":
        shared, total = sentence_counts(metric, answers, labels, names, sentences).sum(1).tolist()
        return float(100 * shared / max(total, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of one class or one value predicted throughout, which the result shows
        if metric == "spearman":
            return 100 * float(spearmanr(answers, labels).statistic)
        return 100 * float(_OF_CLASSES[metric](labels, answers))
