import zlib

import numpy as np
import pytest

from paribus.engine.finetune.grid.grid import TaskRecord
from paribus.engine.finetune.scores import score
from paribus.engine.report import bootstrap
from paribus.engine.report.bootstrap import resampled_means, weighted_scores


def record(name, metric, labels):
    return TaskRecord(name=name, metric=metric, labels=(), fingerprint="", dev_labels=labels.tolist())


@pytest.mark.parametrize(
    ("metric", "classes"),
    [("accuracy", 3), ("f1", 2), ("macro_f1", 30), ("matthews", 2), ("matthews", 4), ("spearman", 0)],
)
def test_weighted_scores_are_the_scores_of_the_resamples(metric, classes):
    rng = np.random.default_rng(0)
    labels, draws = rng.integers(classes or 6, size=50).astype(np.float64), rng.integers(50, size=(5, 50))
    predictions = rng.random((50, classes) if classes else 50).round(1).astype(np.float32)
    counts = np.stack([np.bincount(draw, minlength=50) for draw in draws], 1).astype(np.float32)
    expected = [score(metric, predictions[draw], labels[draw]) for draw in draws]
    assert weighted_scores(metric, predictions, labels, counts) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["accuracy", "span_f1"])
def test_labels_on_words_are_resampled_by_whole_sentences(metric, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 5)
    rng, names = np.random.default_rng(0), ("O", "B-a", "I-a")
    sizes = rng.integers(1, 9, 30)
    labels, predictions = rng.integers(3, size=sizes.sum()), rng.random((sizes.sum(), 3), np.float32)
    task = record("task", metric, labels).model_copy(update={"labels": names, "sentences": sizes.tolist()})
    sentences, expected = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1]), []
    for draw in np.random.default_rng([zlib.crc32(b"task"), 0]).integers(30, size=(5, 30)):
        words = np.concatenate([sentences[each] for each in draw])
        expected.append(score(metric, predictions[words], labels[words], names, sizes[draw]))
    assert resampled_means(task, [[predictions]])[0] == pytest.approx(expected)


def test_the_bootstrap_is_paired():
    def right_on(count):
        return np.eye(2, dtype=np.float32)[(np.arange(1000) >= count).astype(int)]

    systems = [right_on(550)], [right_on(500)], [right_on(400), right_on(550), right_on(700)]
    better, worse, uneven = resampled_means(record("task", "accuracy", np.zeros(1000)), systems)
    expected = 196 * np.sqrt(0.05 * 0.95 / 1000)  # they differ on 5% of the examples; unpaired, it would be 4.4
    assert 1.96 * (better - worse).std() == pytest.approx(expected, abs=0.2)
    assert (better.mean(), worse.mean(), uneven.mean()) == pytest.approx((55, 50, 55), abs=0.1)


def test_resamples_depend_on_the_task_alone_and_not_on_their_blocks(monkeypatch):
    labels, system = np.arange(40.0), [np.random.default_rng(0).random(40, np.float32)]
    (alone,), (elsewhere,) = (resampled_means(record(task, "spearman", labels), [system]) for task in ("task", "other"))
    monkeypatch.setattr(bootstrap, "_CELLS", 40 * 300)
    assert resampled_means(record("task", "spearman", labels), [system, system])[1].tolist() == alone.tolist()
    assert alone.tolist() != elsewhere.tolist()


@pytest.mark.parametrize(("metric", "predictions"), [("f1", [[1, 0]]), ("matthews", [[1, 0]]), ("spearman", [1])])
def test_a_resample_without_a_score_counts_as_zero(metric, predictions):
    assert weighted_scores(metric, np.float32(predictions), np.zeros(1), np.ones((1, 1), np.float32)) == [0]
