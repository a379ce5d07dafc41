"""`paribus tidy`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.core.messages import say_aloud


def tidy(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A study or a run.")],
    yes: Annotated[bool, typer.Option("--yes", help="Remove what is listed, without asking.")] = False,
) -> None:
    """List what no longer belongs to a study, and finished runs' optimizer files. Removes them if you agree."""
    from paribus.engine.watch.tidying import Clutter

    clutter = Clutter.of(folder)
    typer.echo(clutter)
    if not clutter.items:
        return
    if yes or (_is_at_terminal() and _agrees()):
        clutter.remove()
        say_aloud("\nRemoved them.")
    else:
        say_aloud("\nNothing was removed. To remove them, add --yes.")


def _is_at_terminal() -> bool:
    """Whoever answers must have seen the list."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def _agrees() -> bool:
    try:
        return typer.confirm("\nRemove them for good?")
    except typer.Abort:  # Ctrl-C, or the end of the input
        return False
