"""`python -m paribus.bench score`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from paribus.bench.harness.bench_options import RESULTS, Out
from paribus.engine.cli.options import JsonOption


def score(
    model: Annotated[
        str, typer.Option(metavar="NAME|FOLDER", help="A masked language model of Hugging Face's.")
    ] = "google/bert_uncased_L-2_H-128_A-2",
    pairs: Annotated[
        Path | None,
        typer.Option(metavar="FILE|FOLDER", help="As in evaluate.", show_default="sentences of Python's documentation"),
    ] = None,
    sentences: Annotated[int, typer.Option(metavar="N", min=1, help="The size of the sample.")] = 256,
    rounds: Annotated[int, typer.Option(metavar="N", min=1, help="Times that each contender runs, in turn.")] = 3,
    out: Out = RESULTS,
    as_json: JsonOption = False,
) -> None:
    """Time pseudo-log-likelihoods beside two batched loops in Transformers."""
    import torch

    from paribus.bench.harness.results import new_stem, new_table, publish
    from paribus.bench.score.race import race, sample
    from paribus.data.io.plurals import counted

    device = torch.device("cpu")
    texts, stem = sample(pairs, sentences, device), new_stem(out, "score")
    laps = race(model, texts, rounds, device)

    table = new_table(["contender"], ["sentences/s", "our lead", "in CPU time", "largest difference"])
    table.add_row(laps[0].contender, f"{len(texts) / laps[0].seconds:,.1f}")
    for lap in laps[1:]:
        figures = f"{len(texts) / lap.seconds:,.1f}", f"{lap.lead:.2f}×", f"{lap.cpu_lead:.2f}×"
        table.add_row(lap.contender, *figures, f"{lap.largest_difference:.0e}")
    content = {"model": model, "pairs": pairs and str(pairs), "sentences": len(texts), "rounds": rounds}
    work = f"{model} on {counted(len(texts), 'sentence')}"
    publish(stem, work, table, content | {"results": [asdict(lap) for lap in laps]}, as_json)
