"""All measurements of the data pipeline, in order."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import joblib

from paribus.bench.data.loading import LOADS, loader_rate, seconds_to_first_batch
from paribus.bench.data.preparing import Usage, copy_texts, time_prepare, time_prepare_on_one_core, time_tokenizers
from paribus.bench.data.sparse import sparse_corpus
from paribus.bench.harness.processes import in_new_process
from paribus.bench.harness.synthetic import BERT_VOCABULARY
from paribus.data.prepare.preparation import prepare
from paribus.engine.core.messages import say

GROWTH = 10
LARGE_TOKENS = 3_000_000_000


@dataclass(frozen=True)
class Survey:
    tokenizers: Usage  # each the median over rounds
    prepare: Usage
    prepare_grown: Usage  # on `GROWTH` copies of the text
    prepare_grown_one_core: Usage
    cores: int  # that the others could use
    loader_tokens_per_s: dict[str, float]  # by objective
    large_tokens: int
    first_batch_seconds_with_indexing: float
    first_batch_seconds: float


def survey(inputs: Sequence[Path], tokenizer: str | None, rounds: int, scratch: Path) -> Survey:
    vocabulary = None if tokenizer else BERT_VOCABULARY.size
    corpus = prepare(inputs, scratch / "corpus", tokenizer=tokenizer, train_vocab=vocabulary, say=say)
    once, grown = (copy_texts(inputs, scratch / f"text-{copies}", copies) for copies in (1, GROWTH))

    say(f"Timing prepare and tokenizers on {corpus.tokens:,} tokens, and prepare on {GROWTH} times as many.")
    arguments = corpus.path, scratch / "timed"
    jobs = (time_tokenizers, once), (time_prepare, once), (time_prepare, grown), (time_prepare_on_one_core, grown)
    turns = [[in_new_process(timed, [texts], *arguments) for timed, texts in jobs] for _ in range(rounds)]
    bare, ours, ours_grown, one_core = map(_median, zip(*turns, strict=True))

    say(f"Timing the loader, and the first batch of {LARGE_TOKENS:,} tokens.")
    rates = {name: loader_rate(corpus.path, *load) for name, load in LOADS.items()}
    large = sparse_corpus(corpus, scratch / "large", LARGE_TOKENS)
    indexing, indexed = (in_new_process(seconds_to_first_batch, large.path) for _ in range(2))
    return Survey(bare, ours, ours_grown, one_core, joblib.cpu_count(), rates, large.tokens, indexing, indexed)


def _median(turns: Sequence[Usage]) -> Usage:
    seconds = statistics.median(turn.seconds for turn in turns)
    return Usage(turns[0].tokens, seconds, statistics.median_low(turn.peak_bytes for turn in turns))
