import numpy as np
import pytest

from paribus.data.tasks.spans import spans_in
from paribus.engine.finetune.grid.grid import TaskRecord
from paribus.engine.finetune.scores import constant_score, is_constant, score

NAMES = ("O", "B-a", "I-a", "B-b", "I-b")


def one_hot(classes, size):
    return np.eye(size, dtype=np.float32)[classes]


@pytest.mark.parametrize(
    ("labels", "spans"),
    [
        ("B-a I-a O B-a B-a", {(0, 2, "a"), (3, 4, "a"), (4, 5, "a")}),
        ("I-a O I-a I-a I-b B-b", {(0, 1, "a"), (2, 4, "a"), (4, 5, "b"), (5, 6, "b")}),
        ("S-a I-a E-a E-a B-a-b I-a-b", {(0, 1, "a"), (1, 3, "a"), (3, 4, "a"), (4, 6, "a-b")}),
        ("B-a L-a I-a U-a O", {(0, 2, "a"), (2, 3, "a"), (3, 4, "a")}),
    ],
    ids=["bio", "iob1", "bioes", "bilou"],
)
def test_spans_are_read_as_conlleval_does(labels, spans):
    assert {(each.span.start, each.span.end, each.type) for each in spans_in(labels.split())} == spans


def test_span_f1_needs_the_exact_span_and_none_crosses_a_sentence():
    labels, predicted = np.array([1, 2, 2, 0, 3, 4]), one_hot([1, 2, 1, 0, 3, 0], 5)
    assert score("span_f1", predicted, labels, NAMES, [2, 4]) == pytest.approx(100 * 2 * 2 / (3 + 3))
    assert score("span_f1", predicted, labels, NAMES, [6]) == 0
    assert score("span_f1", one_hot([0], 5), np.zeros(1), NAMES, [1]) == 0


def test_macro_f1_is_over_the_classes_that_occur():
    found = score("macro_f1", one_hot([0, 0, 1, 1, 2], 4), np.array([0, 0, 0, 1, 1]))
    assert found == pytest.approx(100 * (4 / 5 + 2 / 4 + 0) / 3)


@pytest.mark.parametrize(
    ("metric", "labels", "sentences", "expected"),
    [
        ("accuracy", [2, 2, 2, 1], [], 75),
        ("f1", [0, 0, 0, 1], [], 40),
        ("macro_f1", [2, 2, 2, 1], [], 100 * 6 / 7 / 2),
        ("span_f1", [0, 0, 3, 4], [2, 2], 100 * 2 / 3),  # I-b throughout
        ("matthews", [0, 1], [], 0),
        ("spearman", [0.5, 1.5], [], 0),
    ],
)
def test_the_best_constant_answer(metric, labels, sentences, expected):
    names = {"f1": NAMES[:2], "spearman": ()}.get(metric, NAMES)
    task = TaskRecord(name="t", metric=metric, labels=names, fingerprint="", dev_labels=labels, sentences=sentences)
    assert constant_score(task) == pytest.approx(expected)


def test_a_run_is_constant_by_its_labels_and_not_their_probabilities():
    runs = [[0.6, 0.4], [0.9, 0.1]], [[0.6, 0.4], [0.4, 0.6]], [2.5, 2.5], [2.5, 2.6]
    assert [is_constant(np.float32(each)) for each in runs] == [True, False, True, False]
