"""`make test-fast` touches every folder, and its rules pick the tests that they are meant to."""

import ast
import re
from fnmatch import fnmatch

import pytest

from tests.support import tiers
from tests.support.runs import ROOT

FILES = sorted((ROOT / "tests").rglob("test_*.py"))


def ids_in(path):
    return [name for name in tiers.functions_in(path) if name.startswith("test_")]


def used_by_fast_tests(path):
    """The full names of what the file imports and one of its fast tests uses."""
    sources = [tiers.source_of(path, name) for name in ids_in(path) if not tiers.is_slow(path, name)]
    words = set(re.findall(r"\w+", "\n".join(sources)))
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names if (each.asname or each.name) in words)
    if any("paribus.load(" in source for source in sources):
        yield "paribus.engine._root.load"


def test_a_fast_test_uses_each_folder_of_the_source():
    packages = [path for top in ("bench", "data", "engine", "kernels") for path in ROOT.glob(f"{top}/*/__init__.py")]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in packages}
    names = [name for path in FILES if not tiers.is_slow_file(path) for name in used_by_fast_tests(path)]
    assert len(folders) > 30
    assert folders - {".".join(name.split(".")[1:3]) for name in names} == set()


def test_each_pattern_still_finds_a_test():
    ids = [f"{path.name}::{name}" for path in FILES for name in ids_in(path)]
    assert [pattern for pattern in tiers.SLOW_TESTS if not any(fnmatch(each, pattern) for each in ids)] == []


@pytest.mark.parametrize(
    ("source", "slow"),
    [
        ("def test_it(corpus): paribus.load(corpus)", False),
        ("def start(): forked('doctor')\ndef test_it(): pass", False),
        ("def start(): forked('doctor')\ndef started(): start()\ndef test_it(started): pass", True),
        ("@pytest.mark.slow\ndef test_it(): pass", True),
    ],
)
def test_a_test_is_slow_if_it_or_a_helper_that_it_uses_is(source, slow, tmp_path):
    (tmp_path / "test_new.py").write_text(source)
    assert tiers.is_slow(tmp_path / "test_new.py", "test_it[case]") == slow
