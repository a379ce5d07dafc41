import shutil

import pytest

from tests.support.faults import forked
from tests.support.models import OBJECTIVES
from tests.support.runs import ROOT, run_here
from tests.support.studies import Runner, write_study
from tests.support.tasks import write_glue


@pytest.fixture(scope="session")
def finished_run(corpus, tmp_path_factory):
    """Six `mlm` steps with the settings of `run_here`. Copy it before changing it."""
    run = tmp_path_factory.mktemp("run")
    run_here(corpus, run, runtime__checkpoint_every=2)
    return run


@pytest.fixture(scope="session")
def glue(tmp_path_factory):
    return write_glue(tmp_path_factory.mktemp("glue"))


@pytest.fixture(scope="session")
def sources(corpus, tmp_path_factory):
    """A barely trained model of each objective, in a folder of that name."""
    folder = tmp_path_factory.mktemp("sources")
    for objective in OBJECTIVES:
        run_here(corpus, folder / objective, objective=objective, train__steps=1)
    return folder


@pytest.fixture(scope="session")
def studies(corpus, glue):
    return Runner(corpus, glue)


@pytest.fixture(scope="session")
def study_file(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("file"))


@pytest.fixture(scope="session")
def finished_study(studies, study_file, tmp_path_factory):
    """Copy it before changing it."""
    out = tmp_path_factory.mktemp("study")
    forked("study", study_file, "--out", out, *studies.arguments)
    return out


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of what the first release wrote, as the current directory. Its models are the quickest to train."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "releases" / "5e656bf", tmp_path / "stored"))
