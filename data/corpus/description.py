"""What a corpus holds, for scripts and for people."""

from collections.abc import Callable, Iterator
from typing import Any, get_args

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.manifest import Split, amount
from paribus.data.io.plurals import counted

_CUT = "Cut long texts into several files or records"


def summarize(corpus: Corpus) -> dict[str, Any]:
    return {
        "documents": corpus.documents,
        "tokens": corpus.tokens,
        "fingerprint": corpus.fingerprint,
        "splits": {split: _counts(corpus, split) for split in get_args(Split)},
        "tokenizer": corpus.manifest.tokenizer.model_dump(include={"source", "size", "fingerprint"}),
        "inputs": [report.model_dump() for report in corpus.manifest.inputs],
        "warnings": corpus_warnings(corpus),
    }


def describe(corpus: Corpus) -> str:
    lines = [line for report in corpus.manifest.inputs for line in report.describe()]
    lines.append(f"Corpus {corpus.path}: {amount(corpus.documents, corpus.tokens)}")
    lines += [f"  {split:<12}{amount(**_counts(corpus, split))}" for split in get_args(Split)]
    lines[-1] += f" ({_percent(_held_out(corpus))})"
    if (both := corpus.manifest.in_both_splits) and both[0]:
        lines.append(f"  in both     {amount(*both)}")
    lines.append(f"  tokenizer   {corpus.manifest.tokenizer.source}, {corpus.tokenizer.size:,} tokens")
    lines.append(f"  fingerprint {corpus.fingerprint}")
    return "\n".join([*lines, *(f"  warning: {warning}" for warning in _split_warnings(corpus))])


def corpus_warnings(corpus: Corpus, name: Callable[[str], str] = str) -> list[str]:
    """All that `describe` warns of. A warning about one input starts with the `name` of its path."""
    of_inputs = [f"{name(report.path)}: {text}" for report in corpus.manifest.inputs for text in report.warnings()]
    return [*of_inputs, *(f"The corpus: {text}" for text in _split_warnings(corpus))]


def why_no_validation(corpus: Corpus) -> str:
    """For a corpus that has no such split, the cause and its fix."""
    option = "" if corpus.manifest.recipe.validation else " with --validation above 0"
    if corpus.documents == 1:
        return f"One document cannot be split, so more are needed. {_CUT}, and prepare a new corpus{option}."
    return f"None was asked for. Prepare a new corpus{option}."


def _split_warnings(corpus: Corpus) -> Iterator[str]:
    asked, share, held_out = corpus.manifest.recipe.validation, _held_out(corpus), _counts(corpus, "validation")
    if not share:
        if asked:
            yield f"there is no validation split. {why_no_validation(corpus)}"
        return
    if not 1 / 3 < share / (1 - share) * (1 - asked) / asked < 3:  # odds, which suit a large share as well as a small
        yield (
            f"validation has {_percent(share)} of the tokens, where --validation asks for {_percent(asked)}, since it "
            f"takes whole documents, of which there are {corpus.documents:,}. {_CUT}, or correct their --form."
        )
    documents, tokens = corpus.manifest.in_both_splits or (0, 0)
    if tokens > 0.01 * held_out["tokens"]:
        yield (
            f"train has a copy of {documents:,} of the {counted(held_out['documents'], 'validation document')}, "
            "so the validation loss will be too low. Remove repeated documents from the inputs."
        )


def _held_out(corpus: Corpus) -> float:
    return _counts(corpus, "validation")["tokens"] / corpus.tokens


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _counts(corpus: Corpus, split: Split) -> dict[str, int]:
    shards = corpus.shards(split)
    return {"documents": sum(s.documents for s in shards), "tokens": sum(s.tokens for s in shards)}
