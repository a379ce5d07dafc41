import pytest

from tests.support import models, runs
from tests.support.tasks import write_glue


@pytest.fixture(scope="session")
def glue(tmp_path_factory):
    return write_glue(tmp_path_factory.mktemp("glue"))


@pytest.fixture(scope="session")
def sources(corpus, tmp_path_factory):
    """A barely trained model of each objective, in a folder of that name."""
    folder = tmp_path_factory.mktemp("sources")
    for objective in models.OBJECTIVES:
        runs.run_here(corpus, folder / objective, objective=objective, train__steps=1)
    return folder
