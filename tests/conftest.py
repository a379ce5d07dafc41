import os
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.support import interpreter, tiers
from tests.support.corpus import make_corpus
from tests.support.network import is_offline

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when a kernel is defined

if os.environ.get("PYTEST_XDIST_WORKER"):
    torch.set_num_threads(1)  # the workers fill the cores, and OpenMP threads that share a core spin

settings.register_profile("paribus", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("paribus")

PUBLISHED_MODEL = re.compile(r"google(-bert)?/bert[\w-]+")  # all that the tests download


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Leave out the tests that tests/support/tiers.py calls slow.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test-fast`")
    if os.environ.get("TRITON_INTERPRET") == "1" and not config.getoption("fast") and find_spec("triton"):
        interpreter.quicken()


@pytest.fixture
def steps(monkeypatch):
    """One item for each training step from now on."""
    taken = []
    step = (trainer := import_module("paribus.engine.train.step").Trainer).step  # only after TRITON_INTERPRET is set
    monkeypatch.setattr(trainer, "step", lambda *arguments: taken.append(None) or step(*arguments))
    return taken


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora that PARIBUS_TEST_DATA names."""
    folder = os.environ.get("PARIBUS_TEST_DATA")
    if not folder:
        pytest.skip("PARIBUS_TEST_DATA is not set")
    return Path(folder)


def pytest_ignore_collect(collection_path, config):
    if config.getoption("fast") and collection_path.match("test_*.py") and tiers.is_slow_file(collection_path):
        return True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items, config):
    if config.getoption("fast"):
        items[:] = [item for item in items if not tiers.is_slow(item.path, item.name)]
    for item in items:
        if "triton" in item.name or item.path.name in ("test_sdpa.py", "test_kernels.py"):
            item.add_marker("on_gpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("this machine lacks a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (model := PUBLISHED_MODEL.search(str(call.excinfo and call.excinfo.value))) and is_offline():
        reason = f"it must download {model[0]}, and the Hugging Face Hub cannot be reached"
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] + 1, reason)
    return refuse_skip(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def refuse_skip(report):
    """In CI, only missing hardware or test data may skip a test. A missing library must not hide a parity test."""
    if report.skipped and os.environ.get("PARIBUS_TEST_NO_SKIPS"):
        reason = report.longrepr[2]
        if not re.search(r"this (machine|CPU) lacks|PARIBUS_TEST_DATA", reason) and not torch.cuda.is_available():
            report.outcome, report.longrepr = "failed", f"CI allows no such skip. {reason}"
    return report
