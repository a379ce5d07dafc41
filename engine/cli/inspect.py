"""`paribus inspect`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.cli.options import JsonOption


def inspect(
    path: Annotated[Path, typer.Argument(metavar="CORPUS", help="A folder made by `paribus prepare`.")],
    as_json: JsonOption = False,
) -> None:
    """Verify a corpus's checksums and show what it holds."""
    from paribus.data.corpus.corpus import Corpus
    from paribus.data.corpus.description import describe, summarize

    corpus = Corpus.open(path)
    corpus.verify()
    typer.echo(json.dumps(summarize(corpus), indent=2) if as_json else describe(corpus))
