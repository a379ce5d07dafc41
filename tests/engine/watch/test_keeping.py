"""What a study's folder keeps for those who come to it later."""

import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from tests.support.watching import OUT, edit_study, state, study

pytestmark = pytest.mark.usefixtures("stored")


def test_the_copy_of_the_file_runs_as_the_original_did_and_is_then_the_users():
    original, copy = Path("study/study.yaml").rename("study/first.yaml"), OUT / "study.yaml"
    study(file=original)
    text, before = original.read_text(), state()["units"]
    assert copy.read_text() == text
    original.write_text(text := f"# edited\n{text}")
    study(file=original)
    original.write_text(f"# again\n{text}")
    study(file=copy)
    assert (copy.read_text(), state()["description"], state()["units"]) == (text, "first", before)
    study(file=original)
    assert [path.read_text() for path in (copy, *OUT.glob("study-*.yaml"))] == [text, original.read_text()]


@pytest.mark.parametrize("was_a_copy", [True, False])
def test_a_file_that_the_user_wrote_there_stays(was_a_copy):
    if was_a_copy:
        study()
    (OUT / "study.yaml").write_text("precious")
    study()
    assert (OUT / "study.yaml").read_text() == "precious"


def test_a_study_may_begin_in_the_folder_of_its_file():
    shutil.rmtree(OUT)
    OUT.mkdir()
    text = (file := Path("study/study.yaml").rename(OUT / "study.yaml")).read_text()
    study("--tasks", "none", "optim.lr=0.1", file=file)
    assert (state()["state"], file.read_text()) == ("finished", text)


def test_tensorboard_shows_the_systems_names():
    def shown():
        return set(EventMultiplexer().AddRunsFromDirectory(str(OUT / "tensorboard")).Runs())

    edit_study("L2R: {}", f"../a/b: {{seed: 1}}\n  '..': {{seed: 2}}\n  {'é' * 200}: {{seed: 3}}")
    study("--tasks", "none", "optim.lr=0.1")
    assert shown() == {"_._a_b", "_.", "é" * 100}
    edit_study("../a/b", "Same"), edit_study("'..'", "same")
    study("--tasks", "none", "optim.lr=0.1")
    assert sorted(name[:-10] for name in shown() - {"é" * 100}) == ["Same ", "same "]
