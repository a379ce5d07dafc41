from dataclasses import astuple
from itertools import pairwise

import numpy as np
import pytest

from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest
from paribus.data.loader.batches import Batch, TrainingBatches, make_batch, validation_step
from tests.support.corpus import make_corpus

OBJECTIVES = ["mlm", "l2r", "r2l"]


def training(corpus, objective="mlm", seq_len=32, **options):
    options = {"seed": 1, "batch_size": 10, "micro_batch_size": 10, **options}
    return TrainingBatches(corpus.sequences("train", seq_len), corpus.tokenizer, objective, **options)


def contents(*steps):
    """Each real sequence's key, inputs, target positions and targets."""
    found = []
    for batch in (batch for step in steps for batch in step.micro_batches if len(batch.targets)):
        for key, (start, end) in zip(batch.keys.tolist(), pairwise(batch.cu_seqlens), strict=True):
            own = (start <= batch.target_rows) & (batch.target_rows < end)
            parts = batch.tokens[start:end], batch.target_rows[own] - start, batch.targets[own]
            found.append((key, *(part.tolist() for part in parts)))
    return found


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("ranks", "micro_batch_size"), [(1, 1), (1, 3), (3, 2), (12, 4)])
def test_a_step_is_the_same_however_it_is_split(corpus, objective, ranks, micro_batch_size):
    whole = contents(training(corpus, objective)[7])
    steps = [
        training(corpus, objective, micro_batch_size=micro_batch_size, rank=r, ranks=ranks)[7] for r in range(ranks)
    ]
    assert len(whole) == 10
    assert sorted(contents(*steps)) == sorted(whole)
    for step in steps:
        assert step.tokens == sum(len(tokens) for _, tokens, _, _ in whole)
        assert step.targets == sum(len(targets) for *_, targets in whole)
        assert 1 <= max(len(batch.keys) for batch in step.micro_batches) <= micro_batch_size


def test_each_epoch_gives_out_every_training_token_once_in_a_new_order(corpus):
    size, batches = len(corpus.sequences("train", 32)), training(corpus, "l2r")
    samples = contents(*(batches[step] for step in range(2 * size // 10 + 1)))
    first, second = ([tokens[1:-1] for _, tokens, _, _ in samples[start : start + size]] for start in (0, size))
    assert sorted(first) == sorted(second) == sorted(text.tolist() for text in corpus.sequences("train", 32))
    assert sum(map(len, first)) == sum(shard.tokens for shard in corpus.shards("train"))
    assert first != second
    assert len({key for key, *_ in samples}) == len(samples)


def test_any_step_is_reached_without_replay(corpus):
    used = training(corpus)
    for step in (0, 1, 10**12 - 1):
        used[step]
    assert contents(used[10**12]) == contents(training(corpus)[10**12])


def test_order_and_masks_never_change(corpus):
    """A run that is resumed by a later release, or under another numpy, must see the same batches."""
    assert json_digest(contents(training(corpus)[900_000]))[:16] == "e1fd2ff44c7903a7"


def test_order_hash_covers_the_order_and_nothing_else(corpus, tmp_path):
    base = training(corpus).order_hash()
    assert training(corpus, "r2l", micro_batch_size=1, rank=1, ranks=2).order_hash() == base
    others = [training(corpus, **change) for change in ({"seed": 2}, {"seq_len": 33}, {"batch_size": 11})]
    others.append(training(make_corpus(tmp_path, seed=1)))
    assert len({base, *(other.order_hash() for other in others)}) == 5


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("limit", [0, 2, 7, 10**6])
def test_validation_counts_each_row_once_even_with_fewer_rows_than_ranks(corpus, objective, limit):
    sequences = corpus.sequences("validation", 32)
    given = sequences, corpus.tokenizer, objective
    whole = validation_step(*given, limit=limit, micro_batch_size=100)
    steps = [validation_step(*given, limit=limit, micro_batch_size=2, rank=rank, ranks=3) for rank in range(3)]
    assert len({key for key, *_ in contents(whole)}) == min(limit, len(sequences))
    assert sorted(contents(*steps)) == sorted(contents(whole))
    assert all(step.micro_batches and step.targets == sum(len(row[3]) for row in contents(whole)) for step in steps)


def test_validation_is_spread_over_the_split(corpus):
    sequences = corpus.sequences("validation", 32)
    step = validation_step(sequences, corpus.tokenizer, "l2r", limit=2, micro_batch_size=2)
    assert [row[1][1:-1] for row in contents(step)] == [sequences[i].tolist() for i in (0, len(sequences) // 2)]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_arrays_are_ready_for_torch(corpus, objective):
    for batch in (training(corpus, objective)[0].micro_batches[0], Batch.idle(), Batch.of([[2, 9, 3], [2, 3]])):
        arrays, optional = vars(batch).values(), ["float32", "int32", "float32", "float32", "int64"]
        assert [array.dtype.name for array in arrays] == [*["int32"] * 4, "uint64", "int64", "int32", *optional]
        assert all(array.flags.c_contiguous and array.flags.writeable for array in arrays)


def test_a_batch_for_inference():
    tokens, positions, segments, cu_seqlens, _, rows, *_ = (a.tolist() for a in astuple(Batch.of([[2, 9, 3], [2, 3]])))
    assert (tokens, positions, segments, cu_seqlens, rows) == ([2, 9, 3, 2, 3], [0, 1, 2, 0, 1], [0] * 5, [0, 3, 5], [])


@pytest.mark.parametrize("token", [-1, 202])
def test_an_id_outside_the_vocabulary_never_reaches_a_kernel(corpus, token):
    with pytest.raises(DataError, match="damaged"):
        make_batch([np.array([7, token])], corpus.tokenizer.vocabulary, "l2r")


def test_validation_has_masks_of_its_own(corpus):
    sequences = corpus.sequences("train", 32)
    (batch,) = validation_step(sequences, corpus.tokenizer, "mlm", limit=1, micro_batch_size=1).micro_batches
    as_in_training = make_batch([sequences[0]], corpus.tokenizer.vocabulary, "mlm")
    assert len(batch.targets) == len(as_in_training.targets) > 1
    assert batch.target_rows.tolist() != as_in_training.target_rows.tolist()


def test_a_step_counts_the_pairs_of_tokens_within_each_sequence(corpus):
    step = training(corpus)[0]
    (batch,) = step.micro_batches
    assert step.pairs == sum((end - start) ** 2 for start, end in pairwise(batch.cu_seqlens))
