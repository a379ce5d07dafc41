"""A pytest plugin that loads the C++ kernels from the folder that PARIBUS_TEST_SANITIZED names."""

import os
import sys
from importlib.machinery import PathFinder

FOLDER = os.environ["PARIBUS_TEST_SANITIZED"]


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [FOLDER]) if name.startswith("paribus.kernels.cpu._") else None


sys.meta_path.insert(0, _Finder)


def pytest_collection_finish():
    from paribus.kernels.cpu import native

    assert all(native.load(name).__file__.startswith(FOLDER) for name in native.supported())
