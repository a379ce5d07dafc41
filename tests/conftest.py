import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when a kernel is defined

if os.environ.get("PYTEST_XDIST_WORKER"):
    torch.set_num_threads(1)  # the workers fill the cores, and OpenMP threads that share a core spin

settings.register_profile("paribus", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("paribus")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora that PARIBUS_TEST_DATA names."""
    folder = os.environ.get("PARIBUS_TEST_DATA")
    if not folder:
        pytest.skip("PARIBUS_TEST_DATA is not set")
    return Path(folder)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
