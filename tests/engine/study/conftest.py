import pytest

from tests.support.faults import forked
from tests.support.studies import Runner, write_study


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
