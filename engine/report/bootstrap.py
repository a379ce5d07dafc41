"""Scores on resamples of a task's dev examples. All systems get the same resamples, so their differences are paired.

Where the labels are on words, an example is a whole sentence.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from paribus.data.tasks.catalog import Metric
from paribus.engine.finetune.grid.grid import TaskRecord
from paribus.engine.finetune.scores import sentence_counts

RESAMPLES = 2000
_CELLS = 1 << 23  # of one block of resamples

Floats = NDArray[np.float64]
Predictions = NDArray[np.float32]


def resampled_means(task: TaskRecord, systems: Sequence[Sequence[Predictions]]) -> list[Floats]:
    """For each system, its mean score over its seeds' predictions in each resample. They depend on the task alone."""
    key, size = zlib.crc32(task.name.encode()), len(task.sentences or task.dev_labels)
    labels = np.array(task.dev_labels)
    scorers = [[_scorer(task, predictions, labels) for predictions in runs] for runs in systems]
    rng, block = np.random.default_rng([key, 0]), max(1, _CELLS // size)
    scores = [np.empty((RESAMPLES, len(runs))) for runs in systems]
    for start in range(0, RESAMPLES, block):
        draws = rng.integers(size, size=(min(block, RESAMPLES - start), size))
        counts = np.stack([np.bincount(draw, minlength=size) for draw in draws], 1).astype(np.float32)
        for runs, found in zip(scorers, scores, strict=True):
            for seed, scorer in enumerate(runs):
                found[start : start + block, seed] = scorer(counts)
    return [found.mean(1) for found in scores]


def _scorer(task: TaskRecord, predictions: Predictions, labels: Floats) -> Callable[[Predictions], Floats]:
    """A run's score on each column of counts."""
    if not task.sentences:
        return partial(weighted_scores, task.metric, predictions, labels)
    parts = sentence_counts(task.metric, predictions.argmax(1), labels, task.labels, task.sentences).astype(np.float32)
    return lambda counts: _percent(*(parts @ counts).astype(np.float64))


def weighted_scores(metric: Metric, predictions: Predictions, labels: Floats, counts: Predictions) -> Floats:
    """The score of each column of `counts` [examples, resamples], which says how often it holds each example.

    scikit-learn and scipy take milliseconds a score, and a report needs hundreds of thousands.
    """
    if metric == "spearman":
        first, second = (_centred_ranks(values, counts) for values in (predictions, labels))
        spreads = (counts * first**2).sum(0) * (counts * second**2).sum(0)
        return _percent((counts * first * second).sum(0), np.sqrt(spreads))
    classes, chosen, true = predictions.shape[1], predictions.argmax(1), labels.astype(np.int64)
    guessed, actual = _totals(chosen, classes, counts), _totals(true, classes, counts)
    right, total = _totals(np.where(chosen == true, true, classes), classes + 1, counts)[:classes], actual.sum(0)
    if metric == "accuracy":
        return _percent(right.sum(0), total)
    if metric == "f1":
        return _percent(2 * right[1], guessed[1] + actual[1])
    if metric == "macro_f1":  # over the classes that a resample or its predictions have
        means: Floats = _percent(2 * right, guessed + actual).sum(0) / (guessed + actual > 0).sum(0)
        return means
    spreads = (total**2 - (guessed**2).sum(0)) * (total**2 - (actual**2).sum(0))
    return _percent(right.sum(0) * total - (guessed * actual).sum(0), np.sqrt(spreads))


def _totals(groups: NDArray[np.integer], size: int, counts: Predictions) -> Floats:
    """[groups, resamples]"""
    members = csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))), (size, len(groups)))
    return np.asarray(members @ counts, np.float64)


def _centred_ranks(values: Floats | Predictions, counts: Predictions) -> Floats:
    """Ties, which every repeated example makes, share their mean rank."""
    distinct, groups = np.unique(values, return_inverse=True)
    totals = _totals(groups, len(distinct), counts)
    ranks: Floats = totals.cumsum(0) - totals / 2 - totals.sum(0) / 2
    return ranks[groups]


def _percent(numerator: Floats, denominator: Floats) -> Floats:
    """0 where a resample leaves the score undefined."""
    scores: Floats = 100 * np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
    return scores
