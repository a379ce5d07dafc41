"""A pytest plugin with the processes that compile.

The tests' own process has Triton in its interpreter mode, and in one release only. So a test hands a function to a
worker that has the right release for an architecture, and there launches kernels through the backend as usual.

From sm_80 on that is the installed release, unless PARIBUS_TEST_TRITON names a folder with another.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest


def _start_worker(folder, cache):
    os.environ.update(TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(cache))
    if folder:
        assert "triton" not in sys.modules
        sys.path.insert(0, str(folder))


class Compilers:
    """One worker for each release of Triton, started on first use."""

    def __init__(self, cache):
        self.cache = cache
        self._workers = {}

    def folder(self, arch):
        """Where the Triton for `arch` lies, or None for the installed one."""
        if arch >= 80 and (named := os.environ.get("PARIBUS_TEST_TRITON")):
            if not (Path(named) / "triton").is_dir():
                pytest.fail(f"PARIBUS_TEST_TRITON names {named}, which holds no Triton")
            return Path(named)
        if arch >= 80 or metadata.version("triton") == "3.1.0":
            return None
        folder = Path(sys.prefix) / "triton-3.1.0"
        if not (folder / "triton").is_dir():
            pytest.skip(f"Triton 3.1.0 is not in {folder}: `make test` downloads it if there is a network")
        return folder

    def run(self, function, arch, *arguments):
        """`function(arch, *arguments)`, in the worker for `arch`."""
        folder = self.folder(arch)
        if folder not in self._workers:
            spawn = multiprocessing.get_context("spawn")
            self._workers[folder] = ProcessPoolExecutor(1, spawn, _start_worker, (folder, self.cache))
        return self._workers[folder].submit(function, arch, *arguments).result()

    def close(self):
        for worker in self._workers.values():
            worker.shutdown()


@pytest.fixture(scope="session")
def compilers(tmp_path_factory):
    """Their cache is new for each run, and common to the workers of xdist."""
    pytest.importorskip("triton")
    root = tmp_path_factory.getbasetemp()
    compilers = Compilers((root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "triton")
    yield compilers
    compilers.close()
