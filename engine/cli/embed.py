"""`paribus embed`."""

from pathlib import Path
from typing import Annotated, cast, get_args

import typer

from paribus.data.io.plurals import counted
from paribus.engine.cli.options import ModelArgument
from paribus.engine.config.switches import Pooling
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import is_first_process, say


def embed(
    model: ModelArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One text a line, or a table.")],
    out: Annotated[Path, typer.Option(metavar="FILE.npy", help="A new file. It gets a row for each text.")],
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The table's column of texts.", show_default="text or sentence")
    ] = None,
    pooling: Annotated[
        str | None,
        typer.Option(metavar="token|mean", help="One token's state, or the mean.", show_default="as in fine-tuning"),
    ] = None,
    seq_len: Annotated[
        int | None,
        typer.Option(metavar="N", min=3, help="Longer texts are cut.", show_default="the model's training length"),
    ] = None,
) -> None:
    """Turn a file of texts into vectors."""
    from paribus.data.tasks.text_rows import read_texts

    if not is_first_process():
        return
    if pooling not in (None, *get_args(Pooling)):
        raise UserError(f"--pooling is {pooling!r}. Give {' or '.join(get_args(Pooling))}.")
    if out.suffix.lower() != ".npy":
        raise UserError(f"--out is {out}, but the vectors are in NumPy's format. Give a name that ends in .npy.")
    if out.exists():
        raise UserError(f"{out} already exists. Remove it, or give another --out.")
    texts = [text for (text,) in read_texts(file, [[column]] if column else None, say)]
    from paribus.engine.inference.vectors import write_vectors  # after the reading, since torch takes seconds

    out.parent.mkdir(parents=True, exist_ok=True)
    done = write_vectors(model, texts, out, cast(Pooling | None, pooling), seq_len)
    if done.cut:
        say(f"warning: cut {counted(done.cut, 'text')} to the first {done.seq_len:,} tokens. --seq-len sets the limit.")
    say(f"Wrote {out}: {counted(len(texts), 'vector')} of width {done.width:,}, with {done.pooling} pooling.")
