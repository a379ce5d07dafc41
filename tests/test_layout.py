"""Folders have one job each, imports point one way, and names are unique."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.runs import ROOT

# From the top down. A folder imports from itself and from later lines, and not from those beside it.
FOLDERS = """
bench/count bench/data bench/gpu_report bench/ops bench/profile bench/scaling bench/score bench/step
bench/compile
bench/harness
engine/_root
engine/cli
engine/doctor engine/functional engine/report
engine/study engine/laws
engine/audit engine/watch
engine/finetune
engine/inference
engine/train
engine/device
engine/runs
engine/model
engine/config
engine/core
kernels/dispatch
kernels/cpu kernels/triton
kernels/volta
kernels/check
kernels/reference
kernels/contract
data/demo
data/tasks
data/prepare
data/loader
data/corpus
data/tokenizer
data/io configs
"""
LEVELS = {name: level for level, line in enumerate(FOLDERS.replace("/", ".").splitlines()) for name in line.split()}
SOURCES = [path for top in ("bench", "data", "engine", "kernels") for path in (ROOT / top).rglob("*.py")]
TREES = {path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES}


def imports_by_module():
    for path, tree in TREES.items():
        names = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
        yield ".".join(path.with_suffix("").parts), names


IMPORTS = dict(imports_by_module())


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def folder_of(name):
    return next((folder for folder in LEVELS if within(name.removeprefix("paribus."), folder)), None)


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def importers(package):
    return {module for module, names in IMPORTS.items() if any(within(name, package) for name in names)}


def test_no_module_is_loose():
    loose = {module for module in IMPORTS if not folder_of(module)}
    assert loose == {"bench.__init__", "bench.__main__", "data.__init__", "engine.__init__"}


def test_a_folder_imports_only_from_those_below_it():
    uses = {(module, name) for module, names in IMPORTS.items() for name in names if name.startswith("paribus.")}
    folders = {(folder_of(module), folder_of(name)) for module, name in uses if folder_of(module) and folder_of(name)}
    assert len(folders) > len(LEVELS)
    assert sorted((user, used) for user, used in folders if user != used and LEVELS[user] >= LEVELS[used]) == []


def test_the_name_of_a_class_or_a_module_finds_one_place():
    classes = [node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    assert repeated(name for name in classes if not name.startswith("_")) == []
    ops = {path.name for path in TREES if path.parent.name == "reference"}  # every backend has these
    assert repeated(path.name for path in TREES if path.name not in ops | {"__main__.py"}) == []


def test_the_folders_of_tests_mirror_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [str(folder) for folder in folders if not (ROOT / folder).is_dir()] == ["releases"]


@pytest.mark.parametrize(
    ("package", "shunned"), [("data", "torch"), ("data", "paribus.kernels"), ("kernels", "paribus.data")]
)
def test_the_lowest_layers_stand_alone(package, shunned):
    assert [module for module in importers(shunned) if within(module, package)] == []


@pytest.mark.parametrize(
    ("library", "home"),
    [
        ("triton", "kernels.triton kernels.volta bench.compile"),
        ("apex", "engine.train.optim.nvidia"),
        ("transformers", "bench"),
    ],
)
def test_optional_libraries_have_one_home(library, home):
    assert importers(library)
    assert all(any(within(module, each) for each in home.split()) for module in importers(library))


def test_process_groups_end_in_the_one_way_that_cannot_hang():
    enders = [str(path) for path, tree in TREES.items() if "destroy_process_group" in ast.dump(tree)]
    assert enders == ["engine/device/world.py"]


def test_the_command_line_starts_without_torch():
    modules = "paribus.engine.cli, paribus.engine.config.recipe, paribus.data.prepare.preparation"
    modules += ", paribus.engine.watch.status_text, paribus.engine.watch.tidying"
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
