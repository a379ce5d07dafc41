"""The `paribus` command. Each subcommand is a thin module that imports its work when it runs."""

import sys

import typer

from paribus.data.errors import DataError
from paribus.engine.cli.inspect import inspect
from paribus.engine.cli.prepare import prepare
from paribus.engine.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (prepare, inspect):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="paribus")
    except (DataError, UserError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
