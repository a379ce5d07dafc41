"""`python -m paribus.bench data`."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from paribus.bench.harness.bench_options import RESULTS, Out, Rounds
from paribus.engine.cli.options import JsonOption


def data(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[INPUT]...", help="Some megabytes of text.", show_default="Python's documentation"),
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="As in prepare.", show_default="one trained on the text")
    ] = None,
    rounds: Rounds = 3,
    out: Out = RESULTS,
    as_json: JsonOption = False,
) -> None:
    """Time prepare beside bare tokenizers, its growth with the corpus and the cores, and the loader."""
    from paribus.bench.data.survey import GROWTH, survey
    from paribus.bench.harness.results import new_stem, new_table, publish
    from paribus.data.demo.python_docs import write_python_docs
    from paribus.data.io.plurals import counted

    stem = new_stem(out, "data")
    with tempfile.TemporaryDirectory() as scratch:
        docs = Path(scratch) / "python.jsonl"
        if not inputs:
            write_python_docs(docs)
        found = survey(inputs or [docs], tokenizer, rounds, Path(scratch))

    bare, ours, grown = found.tokenizers, found.prepare, found.prepare_grown
    rate, bare_rate = ours.tokens / ours.seconds, bare.tokens / bare.seconds
    table, large = new_table(["work"], ["figure", "compared"]), f"first batch of {found.large_tokens:,} tokens"
    table.add_row("bare tokenizers", f"{bare_rate:,.0f} tokens/s")
    table.add_row("prepare", f"{rate:,.0f} tokens/s", f"{rate / bare_rate:.0%} of bare")
    table.add_row(
        f"prepare, {GROWTH} × the text", f"{grown.seconds:.1f} s", f"{grown.seconds / ours.seconds:.1f} × the time"
    )
    table.add_row("", f"{grown.peak_bytes >> 20:,} MiB", f"{grown.peak_bytes / ours.peak_bytes:.2f} × the memory")
    alone = found.prepare_grown_one_core.seconds
    table.add_row("  on one core", f"{grown.tokens / alone:,.0f} tokens/s")
    speed_up = f"{alone / grown.seconds:.2f} × one core"
    table.add_row(
        f"  on all ({counted(found.cores, 'core')})", f"{grown.tokens / grown.seconds:,.0f} tokens/s", speed_up
    )
    for objective, tokens_per_s in found.loader_tokens_per_s.items():
        table.add_row(f"loader on one core, {objective}", f"{tokens_per_s:,.0f} tokens/s")
    table.add_row(f"{large}, with indexing", f"{found.first_batch_seconds_with_indexing:.2f} s")
    table.add_row(f"{large}, once indexed", f"{found.first_batch_seconds:.2f} s")

    names = [str(path) for path in inputs or []]
    content = {"inputs": names, "tokenizer": tokenizer, "rounds": rounds, "results": asdict(found)}
    source = ", ".join(names) or "Python's documentation"
    publish(stem, f"{ours.tokens:,} tokens of {source}", table, content, as_json)
