"""`paribus evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from paribus.data.io.plurals import counted
from paribus.engine.cli.options import JsonOption, ModelArgument, PluginOption
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import is_first_process, say

_SEQUENCES = 1024


def evaluate(
    model: ModelArgument,
    data: Annotated[Path | None, typer.Option(metavar="CORPUS", help="A folder made by `paribus prepare`.")] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="FILE|FOLDER", help="BLiMP's files, or tables of good and bad sentences.")
    ] = None,
    sequences: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="The most sequences of the corpus.", show_default=str(_SEQUENCES)),
    ] = None,
    seq_len: Annotated[
        int | None, typer.Option(metavar="N", min=3, help="Their length. The default is the model's training length.")
    ] = None,
    as_json: JsonOption = False,
    plugins: PluginOption = None,
) -> None:
    """Give a model's loss on a corpus's validation split, or its accuracy on minimal pairs."""
    from paribus.data.loader.plugins import load_plugins

    if data and not pairs:
        load_plugins(plugins or [])
        result, text = _on_corpus(model, data, sequences or _SEQUENCES, seq_len)
    elif data or not pairs:
        raise UserError("Give either --data CORPUS, for the loss, or --pairs FILE|FOLDER, for minimal pairs.")
    elif sequences or seq_len:
        raise UserError("--sequences and --seq-len are for --data. With --pairs, every sentence is scored whole.")
    else:
        result, text = _on_pairs(model, pairs)
    if is_first_process():
        typer.echo(json.dumps(result) if as_json else text)


def _on_corpus(model: str, data: Path, sequences: int, seq_len: int | None) -> tuple[dict[str, Any], str]:
    from paribus.engine.inference.evaluation import evaluate

    result = evaluate(model, data, sequences, seq_len)
    scored = f"{counted(result.targets, 'target')} in {counted(result.sequences, 'sequence')}"
    return asdict(result), f"{result.objective} loss {result.loss:.4f} on {scored}"


def _on_pairs(model: str, path: Path) -> tuple[dict[str, Any], str]:
    from paribus.data.tasks.minimal_pairs import read_pairs
    from paribus.engine.core.display import Table

    pairs = read_pairs(path, say)
    from paribus.engine.inference.evaluation import evaluate_pairs  # after the reading, since torch takes seconds

    result = evaluate_pairs(model, pairs)
    tables = [
        str(Table([kind, "accuracy"], [[name, f"{accuracy:.1f}"] for name, accuracy in accuracies.items()]))
        for kind, accuracies in {"paradigm": result.paradigms, "phenomenon": result.phenomena}.items()
        if accuracies
    ]
    summary = (
        f"{result.objective} accuracy {result.accuracy:.1f} on {counted(result.pairs, 'pair')} in "
        f"{counted(result.files, 'file')}, with {counted(result.ties, 'tie')}. Chance is 50, and a tie counts half.\n"
        f"The scorer is the {result.scorer}. Other objectives may have other scorers."
    )
    return asdict(result), "\n\n".join([*tables, summary])
