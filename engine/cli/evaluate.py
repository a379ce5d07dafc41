"""`paribus evaluate`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from paribus.data.io.plurals import counted
from paribus.engine.cli.options import DataOption, JsonOption, ModelArgument, PluginOption
from paribus.engine.core.messages import is_first_process


def evaluate(
    model: ModelArgument,
    data: DataOption,
    sequences: Annotated[int, typer.Option(metavar="N", min=1, help="The most sequences to score.")] = 1024,
    seq_len: Annotated[
        int | None, typer.Option(metavar="N", min=3, help="The default is the model's training length.")
    ] = None,
    as_json: JsonOption = False,
    plugins: PluginOption = None,
) -> None:
    """Give a model's loss on the validation split of a corpus."""
    from paribus.data.loader.plugins import load_plugins
    from paribus.engine.inference.evaluation import evaluate

    load_plugins(plugins or [])
    result = evaluate(model, data, sequences, seq_len)
    scored = f"{counted(result.targets, 'target')} in {counted(result.sequences, 'sequence')}"
    text = f"{result.objective} loss {result.loss:.4f} on {scored}"
    if is_first_process():
        typer.echo(json.dumps(asdict(result)) if as_json else text)
