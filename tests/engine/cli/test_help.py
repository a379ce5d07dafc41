import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import paribus
from paribus.bench.__main__ import app as bench
from paribus.engine.cli import app

COMMANDS = [pytest.param(each, name, id=name) for each in (app, bench) for name in get_command(each).commands]


def shown(app, *arguments):
    result = CliRunner().invoke(app, arguments, prog_name="paribus")
    assert result.exit_code == 0, result.output
    return result.output


def test_the_version():
    assert shown(app, "--version") == f"paribus {paribus.__version__}\n"


@pytest.mark.parametrize(("program", "name"), COMMANDS)
def test_help_is_in_the_users_words(program, name):
    assert f"\n  {name} " in shown(program, "-h")
    text = shown(program, name, "-h")
    assert text == shown(program, name, "--help")
    assert re.findall(r"<(?:bool|str|path|int|float|list).*|\{.*|None|\.\.\.\]?\.\.\.", text) == []


def test_usage_reads_as_the_command_is_typed():
    assert shown(app, "finetune", "-h").startswith("Usage: paribus finetune MODEL [MODEL] [KEY=VALUE]... [OPTIONS]\n")
