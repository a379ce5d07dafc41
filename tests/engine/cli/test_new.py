import json
import re
import shutil
from pathlib import Path

import pytest

from paribus.engine.core.exceptions import UserError
from paribus.engine.study import materials
from paribus.engine.study.design import design_of
from paribus.engine.study.study_file import BUILT_IN, read_study
from tests.support.corpus import make_documents
from tests.support.watching import command, state

pytestmark = pytest.mark.usefixtures("stored")


@pytest.fixture
def short_docs(monkeypatch):
    """Reading Python's own takes seconds."""
    words = " ".join(map(str, make_documents())).split()
    sentences = (f"It {' '.join(re.findall('[a-z]+', ' '.join(words[at : at + 8])))} {at}." for at in range(600))
    texts = (" ".join(next(sentences) for _ in range(15)) for _ in range(40))
    content = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    monkeypatch.setattr(materials, "write_python_docs", lambda path: path.write_text(content))


def test_the_starters_run_and_overwrite_nothing(short_docs):
    assert "paribus study study.yaml --out runs/study" in command("new")
    small = "train.steps=1", "finetune.train.max_rows=8", "finetune.seed=1", "model.layers=1"
    command("study", "study.yaml", "--out", "out", "--only", "*", *small)
    assert state("out")["done"] == 4
    command("new", "own/recipe.yaml")
    command("pretrain", "own/recipe.yaml", "--data", "corpus", "--out", "new", "train.steps=1")

    before = Path("recipe.yaml").read_text()
    for words, message in [(["recipe"], "recipe.yaml exists"), (["recipe.yaml"], "exists"), (["task"], "neither")]:
        with pytest.raises(UserError, match=message):
            command("new", *words)
    assert Path("recipe.yaml").read_text() == before


def test_each_example_in_the_starters_comments_is_valid():
    command("new")
    text = Path("study.yaml").read_text()
    examples = re.findall(r"^# (([a-z]+): .*)", text, re.MULTILINE)
    assert {key for _, key in examples} == {"vary", "tune", "pairs", "tasks", "corpus"}
    for line, key in examples:
        Path("study.yaml").write_text(re.sub(rf"(?m)^{key}: .*", "", text) + line)
        assert design_of(read_study("study.yaml"), []).rows


@pytest.mark.slow
def test_a_copy_of_the_demo_is_the_demo(short_docs):
    def units(name):
        shown = command("study", name, "--out", "out", "--dry-run", "--gpu", "v100", "--mfu", 1, "train.steps=1")
        return re.findall(r"^(?:pretrain|glue)-\S+", shown, re.MULTILINE)

    copied = units(shutil.copy(BUILT_IN["demo"], "study/mine.yaml"))
    assert (len(copied), units("demo")) == (4 + 5 * 3, copied)
