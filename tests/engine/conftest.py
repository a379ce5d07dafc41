import pytest

from tests.support.corpus import make_corpus
from tests.support.runs import run_here


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def finished_run(corpus, tmp_path_factory):
    """Six `mlm` steps with the settings of `run_here`. Copy it before changing it."""
    run = tmp_path_factory.mktemp("run")
    run_here(corpus, run, runtime__checkpoint_every=2)
    return run
