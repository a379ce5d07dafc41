import csv
import io
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from paribus.data.tasks.catalog import find_task
from paribus.engine.cli import app
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.inference.load import load_model
from tests.engine.finetune.test_words import predicted
from tests.support.tasks import write_own_task

TEXTS = ["babu " * 40, "", "=HYPERLINK(debu)", '"fibu", gobu']


@pytest.fixture(scope="module")
def tuned(sources, glue, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("tuned"), ["train.seq_len=16", "train.steps=2", "runtime.device=cpu"]
    for task in (write_own_task(folder, labels=("-1", "+ or -", "good")), "stsb", "qqp"):
        found = find_task(str(task))
        finetune([str(sources / "mlm")], found, glue, folder / found.name, finetune_settings(settings))
    return folder


def test_each_line_gets_its_row_and_stays_text(tuned, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    header, *rows = csv.reader(io.StringIO(predicted(tuned / "reviews", tmp_path / "texts.txt")), delimiter="\t")
    expected = load_model(str(tuned / "reviews"), "cpu").predict(TEXTS).numpy()
    assert header == ["text", "prediction", "p(-1)", "p(+ or -)", "p(good)"]
    assert [row[0] for row in rows] == [TEXTS[0].strip(), "", f"'{TEXTS[2]}", f"'{TEXTS[3]}"]
    assert [row[1] for row in rows] == [("-1", "'+ or -", "good")[each] for each in expected.argmax(1)]
    assert np.float32([row[2:] for row in rows]) == pytest.approx(expected, abs=1e-6)


def test_pairs_are_found_by_name_and_written_as_the_files_name_says(tuned, glue, tmp_path):
    (tmp_path / "pairs.csv").write_text("b,a\nbabu,debu\nfibu,gobu kubu\n")
    assert (
        predicted(tuned / "stsb", tmp_path / "pairs.csv", "--column=a", "--column=b", "--out", tmp_path / "out.CSV")
        == ""
    )
    header, *rows = csv.reader((tmp_path / "out.CSV").read_text().splitlines())
    pairs = [["debu", "babu"], ["gobu kubu", "fibu"]]
    assert (header, [row[:2] for row in rows]) == (["text1", "text2", "prediction"], pairs)
    expected = load_model(str(tuned / "stsb"), "cpu").predict(pairs).tolist()
    assert [float(row[2]) for row in rows] == pytest.approx(expected, abs=1e-6)
    assert predicted(tuned / "qqp", glue / "QQP" / "test.tsv").count("\n") == 65


@pytest.mark.parametrize(("task", "fitting", "separator"), [("reviews", 14, " "), ("stsb", 13, "\t")])
def test_a_warning_counts_the_examples_that_were_cut(tuned, tmp_path, task, fitting, separator):
    for words, warnings in [(fitting, []), (fitting + 1, ["warning: cut 2 examples to 16 tokens"])]:
        rows = [f"babu{separator}{'debu ' * (count - 1)}" for count in (words, 2, words)]
        (file := tmp_path / "texts.tsv").write_text("\n".join(["text" if task == "reviews" else "text1\ttext2", *rows]))
        said = CliRunner().invoke(app, ["predict", str(tuned / task), str(file)], catch_exceptions=False).stderr
        assert re.findall("warning[^,]*", said) == warnings


def test_mistakes_are_named_and_overwrite_nothing(tuned, sources, tmp_path):
    (file := tmp_path / "texts.txt").write_text("babu\n")
    for arguments, message in [
        ((tuned / "reviews", file, "--out", file), "already exists"),
        ((tuned / "reviews", tmp_path / "none.txt"), "does not exist"),
        ((tuned / "stsb", file, "--column=a"), "give --column twice"),
        ((sources / "mlm", file), "has no task to predict"),
    ]:
        with pytest.raises(UserError, match=message):
            predicted(*arguments)
    assert file.read_text() == "babu\n"
