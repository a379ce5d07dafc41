"""A program of subcommands, with plain help."""

from collections.abc import Callable, Iterable
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand


class _Command(TyperCommand):
    """Shows each argument as its metavar spells it. Typer would add braces, dots and Python's name for the type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(str(each.metavar) for each in self.params if isinstance(each, TyperArgument)), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        if arguments:
            with formatter.section("Arguments"):
                formatter.write_dl([(each.metavar, each.help) for each in arguments])
        with formatter.section("Options"):
            formatter.write_dl([each.get_help_record(ctx) for each in self.get_params(ctx) if each not in arguments])


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"paribus {version('paribus')}")
        raise typer.Exit


def _program(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def make_app(purpose: str, commands: Iterable[Callable[..., None]]) -> typer.Typer:
    app = typer.Typer(
        callback=_program,
        help=purpose,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for command in commands:
        app.command(cls=_Command, short_help=str(command.__doc__).partition(". ")[0].removesuffix("."))(command)
    return app
