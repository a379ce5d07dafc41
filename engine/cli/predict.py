"""`paribus predict`."""

from pathlib import Path
from typing import Annotated

import typer

from paribus.data.io.files import write_text
from paribus.engine.cli.options import ModelArgument
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import is_first_process, say


def predict(
    model: ModelArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One text a line, a table, or CoNLL.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file.", show_default="standard output")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The column of texts, or in CoNLL its number. For pairs, give it twice."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="A CoNLL column of true labels to copy: a number, upos or xpos."),
    ] = None,
) -> None:
    """Turn a file of texts into a fine-tuned model's predictions."""
    if not is_first_process():
        return
    if not file.is_file():
        raise UserError(f"{file} {'is a folder or a pipe' if file.exists() else 'does not exist'}. Give a file.")
    if out and out.exists():
        raise UserError(f"{out} already exists. Remove it, or give another --out.")

    from paribus.engine.finetune.file_predictions import predict_file

    text = predict_file(model, file, column or [], label, out.suffix.lower() if out else "")
    if out is None:
        typer.echo(text.encode(), nl=False)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, text)
    say(f"Wrote {out}.")
