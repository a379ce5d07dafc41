"""English that every Python has: its help topics and the standard library's docstrings."""

import ast
import json
import re
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

from paribus.data.io.files import write_text

TEXT = "python-docs"  # what a study calls it

_NOT_PROSE = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "pydoc_data", "__pycache__"}
_WORD = re.compile(r"[A-Za-z]{2,}")


def write_python_docs(path: Path) -> None:
    """Write JSON Lines with a document for each help topic and module. One installation always gives the same file."""
    from pydoc_data.topics import topics

    modules = map(_docstrings, _modules(Path(sysconfig.get_path("stdlib"))))
    texts = (_prose(text) for text in (*(topics[name] for name in sorted(topics)), *modules))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, "".join(json.dumps({"text": text}) + "\n" for text in dict.fromkeys(texts) if text))


def _modules(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.suffix == ".py":
            yield path
        elif path.name not in _NOT_PROSE and (path / "__init__.py").is_file():
            yield from _modules(path)


def _docstrings(path: Path) -> str:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in other people's strings
            return "\n\n".join(_walk(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return ""


def _walk(node: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[str]:
    yield ast.get_docstring(node) or ""
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _walk(child)


def _prose(text: str) -> str:
    """A paragraph a line, without the tables, rules and examples, which are mostly not words."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text))
    return "\n".join(p for p in paragraphs if ">>>" not in p and sum(map(len, _WORD.findall(p))) > 0.6 * len(p))
