"""Imports point one way."""

import ast
import subprocess
import sys

import pytest

from tests.support.runs import ROOT

# A module may import from its own layer and from those below. A name belongs to the first entry that matches.
LAYERS = {
    "bench": 7,
    "engine._root": 6,
    "engine.cli": 5,
    "engine.study": 4.7,
    "engine.glue": 4.5,
    "engine.train": 3,
    "engine.model": 2,
    **dict.fromkeys(["engine.config", "engine.errors", "engine.folders", "engine.messages"], 1),
    "engine": 4,
    **dict.fromkeys(["data", "kernels", "configs"], 0),
}


def imports_by_module():
    for top in ("bench", "data", "engine", "kernels"):
        for path in (ROOT / top).rglob("*.py"):
            names = set()
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import):
                    names |= {alias.name for alias in node.names}
                elif isinstance(node, ast.ImportFrom):
                    names |= {f"{node.module}.{alias.name}" for alias in node.names}
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts), names


IMPORTS = dict(imports_by_module())


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def layer(name):
    return next(level for package, level in LAYERS.items() if within(name, package))


def importers(package):
    return {module for module, names in IMPORTS.items() if any(within(name, package) for name in names)}


def test_no_module_imports_from_above():
    ours = [(module, name) for module, names in IMPORTS.items() for name in names if within(name, "paribus")]
    assert ours
    assert [pair for pair in ours if layer(pair[1].removeprefix("paribus.")) > layer(pair[0])] == []


@pytest.mark.parametrize(
    ("package", "shunned"), [("data", "torch"), ("data", "paribus.kernels"), ("kernels", "paribus.data")]
)
def test_the_lowest_layers_stand_alone(package, shunned):
    assert [module for module in importers(shunned) if within(module, package)] == []


@pytest.mark.parametrize(
    ("library", "home"),
    [("triton", "kernels.triton"), ("apex", "engine.train.optim.nvidia"), ("transformers", "bench")],
)
def test_optional_libraries_have_one_home(library, home):
    assert importers(library)
    assert all(within(module, home) for module in importers(library))


def test_the_command_line_starts_without_torch():
    modules = "paribus.engine.cli, paribus.engine.config.recipe, paribus.data.prepare.preparation"
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
