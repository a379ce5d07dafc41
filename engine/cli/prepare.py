"""`paribus prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.engine.core.token_meter import token_meter


def prepare(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Files or folders of text, or Megatron pairs.")
    ],
    out: Annotated[Path, typer.Option(metavar="CORPUS", help="The folder to make, or to finish.")],
    tokenizer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|PATH",
            help="A Hub name, a folder, a tokenizer.json, a vocab.txt, or a vocab.json beside its merges.txt. "
            "The default is google-bert/bert-base-uncased.",
        ),
    ] = None,
    train_vocab: Annotated[
        int | None, typer.Option(metavar="N", help="Train a WordPiece vocabulary of N tokens on the inputs.")
    ] = None,
    cased: Annotated[bool, typer.Option("--cased", help="Keep capitals in a trained vocabulary.")] = False,
    strip_accents: Annotated[
        bool, typer.Option("--strip-accents", help="Remove combining marks in a trained vocabulary.")
    ] = False,
    language: Annotated[str, typer.Option(metavar="CODE", help="Whose rules split sentences, as in de or hi.")] = "en",
    validation: Annotated[float, typer.Option(metavar="FRACTION", help="The share of documents to hold out.")] = 0.01,
    form: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[PATH=]FORM",
            help="sentence-lines, sentence-rows, document-rows, separated, book, gutenberg, wikitext or wikiextractor.",
        ),
    ] = None,
    encoding: Annotated[
        list[str] | None,
        typer.Option(metavar="[PATH=]NAME", help="Of files that are not UTF-8, as in gbk."),
    ] = None,
    text_field: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[PATH=]NAME",
            help="The field or column to read, if not `text`. A number, from 1, for a table with no header.",
        ),
    ] = None,
) -> None:
    """Turn raw text into a corpus of token shards. The form of each file is found from its content.

    Where that guess is wrong, give --form, --encoding or --text-field. Each can be repeated, and with PATH= it holds
    for one file or folder.
    """
    from paribus.data.corpus.description import describe
    from paribus.data.prepare import preparation as data
    from paribus.data.prepare.overrides import Overrides

    with token_meter() as advance:
        corpus = data.prepare(
            inputs,
            out,
            tokenizer=tokenizer,
            train_vocab=train_vocab,
            validation=validation,
            language=language,
            lowercase=not cased,
            strip_accents=strip_accents,
            overrides=Overrides.parse(form or (), encoding or (), text_field or ()),
            say=lambda message: typer.echo(message, err=True),
            advance=advance,
        )
    typer.echo(describe(corpus), err=True)
