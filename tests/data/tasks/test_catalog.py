import pytest

from paribus.data.io.errors import DataError
from paribus.data.tasks.catalog import GLUE, find_task
from paribus.data.tasks.examples import read_examples
from paribus.data.tasks.layouts import MissingSplitError
from tests.support.tasks import write_own_task

DESCRIPTION = "train: a.csv\ndev: b.csv\ntext: body\nlabel: stars\nlabels: [no, yes]\nmetric: f1\n"


def described(folder, text, name="own.yaml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return find_task(str(folder / name))


@pytest.mark.parametrize(("spelling", "name"), [("SST-2", "sst2"), ("sts_b", "stsb"), ("CoLA", "cola")])
def test_usual_spellings(spelling, name):
    assert find_task(spelling) is GLUE[name]


def test_an_unknown_task_lists_the_known():
    with pytest.raises(DataError, match=r"'squad' is neither a YAML file nor one of cola, sst2"):
        find_task("squad")


def test_own_classes_are_read_from_beside_the_description(tmp_path):
    task = find_task(str(write_own_task(tmp_path, pair=True, rows=9)))
    assert (task.name, task.labels, task.splits) == ("reviews", ("bad", "fair", "good"), ("train", "dev", "test"))
    dev = read_examples(task, tmp_path / "unused", "dev")
    assert sorted(dev.labels) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert {len(texts) for texts in dev.texts} == {2}
    assert read_examples(task, tmp_path, "test").labels is None


def test_own_regression(tmp_path):
    task = find_task(str(write_own_task(tmp_path, labels=(), rows=5, test=False)))
    assert (task.labels, task.metric, task.score_range) == ((), "spearman", (0, 5))
    assert sorted(read_examples(task, tmp_path, "train").labels) == [0, 1.25, 2.5, 3.75, 5]
    with pytest.raises(MissingSplitError, match="no test split"):
        read_examples(task, tmp_path, "test")
    (tmp_path / "reviews-dev.csv").unlink()
    with pytest.raises(MissingSplitError, match=r"reviews-dev\.csv, the dev file"):
        read_examples(task, tmp_path, "dev")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_labels_stay_text_in_any_encoding(tmp_path, encoding):
    text = DESCRIPTION.replace("no, yes", "no, sí").replace("metric: f1", "Metric: F1").replace("\n", "\r\n")
    assert described(tmp_path, text, encoding=encoding).labels == ("no", "sí")


@pytest.mark.parametrize("key", ["validation", "Val", "valid", "eval"])
def test_the_dev_split_by_its_other_names(tmp_path, key):
    assert described(tmp_path, DESCRIPTION.replace("dev:", f"{key}:")).files["dev"] == tmp_path / "b.csv"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("metric:", "metrik:", "line 6 is not a known key. The nearest is metric"),
        ("f1", "auc", "line 6 is not valid: .*'matthews'"),
        ("dev: b.csv\n", "dev: b.csv\ntests:\n", "The nearest is test"),
        ("dev: b.csv\n", "", "lacks `dev`"),
        ("dev: b.csv", "Train: b.csv", "line 1 and in .*line 2"),
        ("f1", "f1\nval: c.csv", "line 2 and in .*line 7"),
        ("body", "[a, b, c]", "line 3 is not valid: it should be one column, or two"),
        ("body", "Stars", "line 3: .*same column twice"),
        ("body", "{a: b}", "line 3 is not valid: it should be one column, or two"),
        (" body", "\n" + "- " * 2000 + "x", "nested too deeply"),
        ("[no, yes]", "[no, yes", "is not YAML(?s:.*)line 5"),
        ("[no, yes]", "no, yes", r"line 5 is not valid: .*as in \[negative, positive\]"),
        ("[no, yes]", "[no, No]", "line 5: each label"),
        ("[no, yes]", "[a, b, c]", "line 6: f1 needs two"),
        ("labels: [no, yes]\n", "", "line 5: f1 needs `labels`"),
        ("f1", "spearman", "line 5: spearman is for regression"),
        ("f1", "f1\nrange: [0, 1]", "line 7: f1 is for classes"),
        ("labels: [no, yes]\nmetric: f1", "range: [5, 1]\nmetric: spearman", "line 5: `range` must go"),
        ("f1", "f1\nversion: 2\nnew_key: 1", "line 7: this paribus reads version 1"),
        ("f1", "f1\nname: ../up", "line 7: .*cannot name a folder"),
        ("f1", "f1\nname: RTE", "another `name`"),
        (DESCRIPTION, "", "is empty"),
        ("[no, yes]", f"[&a {'x' * 2000}{', *a' * 600}]", "expand to more"),
        (DESCRIPTION, "#" * 2**21, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_description_names_its_file_line_and_cause(tmp_path, old, new, message):
    with pytest.raises(DataError, match=rf"own\.yaml.*{message}"):
        described(tmp_path, DESCRIPTION.replace(old, new))
