"""Batches of random tokens, for benchmarks that are given no data."""

import numpy as np

from paribus.data.loader.batches import RankShare, Step, Targets
from paribus.data.loader.hashing import Stream
from paribus.data.loader.objectives import ObjectiveName
from paribus.data.loader.objectives.masking import Masking
from paribus.data.tasks.catalog import Task
from paribus.data.tasks.example_batches import Encoded, PairFormat
from paribus.data.tokenizer.vocabulary import Vocabulary

BERT_VOCABULARY = Vocabulary(30522, cls=101, sep=102, mask=103, special_ids=frozenset({0, 100}))

_FIRST_WORD = 1000
_MRPC_MEAN, _MRPC_DEVIATION = 53 / 128, 15 / 128  # of an example's length, as shares of the usual limit


def full_step(
    step: int,
    objective: ObjectiveName,
    seq_len: int,
    batch_size: int,
    micro_batch_size: int,
    rank: int,
    ranks: int,
    masking: Masking,
) -> Step:
    texts = np.random.default_rng(step).integers(_FIRST_WORD, BERT_VOCABULARY.size, (batch_size, seq_len - 2))
    mine = RankShare(BERT_VOCABULARY, objective, micro_batch_size, rank, ranks)
    return mine.step(list(texts), np.arange(batch_size), 0, Stream.MASKS, masking)


def random_examples(task: Task, count: int, seq_len: int, pairs: PairFormat) -> Encoded:
    """They fill `seq_len` as MRPC fills 128."""
    random = np.random.default_rng(0)
    lengths = (seq_len * random.normal(_MRPC_MEAN, _MRPC_DEVIATION, count)).round().clip(3, seq_len).astype(np.int64)
    tokens = random.integers(_FIRST_WORD, BERT_VOCABULARY.size, lengths.sum(), np.int32)
    labels: Targets = random.random(count, np.float32)
    if task.labels:
        labels = random.integers(0, len(task.labels), count, np.int32)
    first_lengths = lengths // len(task.text_columns) if pairs.has_segments else lengths
    return Encoded(tokens, np.cumsum(lengths) - lengths, lengths, first_lengths, labels, fingerprint="")
