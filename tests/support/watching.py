"""Commands in this process, most of them for the fixture `stored`."""

import json
from pathlib import Path

from typer.testing import CliRunner

from paribus.engine.cli import app

OUT = Path("study/out")


def command(*words, status=0, **keys):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False, **keys)
    assert result.exit_code == status, result.output
    return result.output


def study(*words, file="study/study.yaml", only="*", **keys):
    """By default without the report, which takes longest."""
    return command("study", file, "--data", "corpus", "--out", OUT, *["--only", only] * bool(only), *words, **keys)


def edit_study(old, new):
    text = (file := Path("study/study.yaml")).read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def state(folder=OUT):
    return json.loads(command("status", folder, "--json"))


def files_in(folder):
    return {path: path.lstat().st_mtime_ns for path in Path(folder).rglob("*")}
