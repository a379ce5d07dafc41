"""What a corpus holds, for scripts and for people."""

from typing import Any, get_args

from paribus.data.corpus.corpus import Corpus
from paribus.data.corpus.manifest import Split, amount


def summarize(corpus: Corpus) -> dict[str, Any]:
    return {
        "documents": corpus.documents,
        "tokens": corpus.tokens,
        "fingerprint": corpus.fingerprint,
        "splits": {split: _counts(corpus, split) for split in get_args(Split)},
        "tokenizer": corpus.manifest.tokenizer.model_dump(include={"source", "size", "fingerprint"}),
        "inputs": [report.model_dump() for report in corpus.manifest.inputs],
    }


def describe(corpus: Corpus) -> str:
    lines = [line for report in corpus.manifest.inputs for line in report.describe()]
    lines.append(f"Corpus {corpus.path}: {amount(corpus.documents, corpus.tokens)}")
    lines += [f"  {split:<12}{amount(**_counts(corpus, split))}" for split in get_args(Split)]
    lines.append(f"  tokenizer   {corpus.manifest.tokenizer.source}, {corpus.tokenizer.size:,} tokens")
    lines.append(f"  fingerprint {corpus.fingerprint}")
    return "\n".join(lines)


def _counts(corpus: Corpus, split: Split) -> dict[str, int]:
    shards = corpus.shards(split)
    return {"documents": sum(s.documents for s in shards), "tokens": sum(s.tokens for s in shards)}
