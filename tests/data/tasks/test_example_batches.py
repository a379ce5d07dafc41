from itertools import pairwise, product

import numpy as np
import pytest
from transformers import PreTrainedTokenizerFast

from paribus.data.io.errors import DataError
from paribus.data.tasks.example_batches import ExampleBatches, encode, to_batch
from paribus.data.tasks.examples import Examples
from paribus.data.tokenizer.tokenizer import Tokenizer
from tests.support.corpus import VOCAB, WORDS, write_vocab

SIZE = 23
EXAMPLES = Examples.of(
    [(" ".join(WORDS[row : row + 1 + row % 5]), WORDS[row]) for row in range(SIZE)], np.arange(SIZE, dtype=np.float32)
)


@pytest.fixture
def tokenizer(vocab):
    return Tokenizer.load(vocab)


@pytest.fixture
def encoded(tokenizer):
    return encode(EXAMPLES, tokenizer, 16)


def batches(encoded, **options):
    return ExampleBatches(encoded, **{"seed": 1, "batch_size": 10, "micro_batch_size": 10, **options})


def split(batch, values):
    return [values[start:end].tolist() for start, end in pairwise(batch.cu_seqlens)]


def contents(*steps):
    """Each real sequence's label, key, tokens and segments."""
    found = []
    for batch in (batch for step in steps for batch in step.micro_batches if len(batch.targets)):
        assert batch.target_rows.tolist() == list(range(len(batch.keys)))
        parts = batch.targets.tolist(), batch.keys.tolist(), split(batch, batch.tokens), split(batch, batch.segments)
        found += zip(*parts, strict=True)
    return found


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("seq_len", [5, 6, 11, 12])
def test_ids_are_those_of_transformers(tokenizer, tmp_path, width, seq_len):
    texts = [tuple(" ".join(WORDS[n : 2 * n]) for n in lengths) for lengths in product(range(16), repeat=width)]
    tokenizer.save(tmp_path)
    theirs = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    expected = theirs(*map(list, zip(*texts, strict=True)), truncation="longest_first", max_length=seq_len)
    batch = to_batch(encode(Examples.of(texts), tokenizer, seq_len), np.arange(len(texts)))
    assert split(batch, batch.tokens) == expected["input_ids"]
    assert split(batch, batch.segments) == expected["token_type_ids"]
    assert split(batch, batch.positions) == [list(range(len(ids))) for ids in expected["input_ids"]]
    assert len(batch.target_rows) == len(batch.targets) == 0


def test_a_text_cannot_forge_a_separator(tokenizer):
    assert encode(Examples.of([("[SEP]", "[SEP]")]), tokenizer, 32).tokens.tolist().count(tokenizer.sep) == 2


def test_a_length_with_no_room_is_refused(tokenizer):
    with pytest.raises(DataError, match="needs 5"):
        encode(EXAMPLES, tokenizer, 4)


def test_rows_come_in_the_order_asked_for(tokenizer, encoded):
    rows = np.array([7, 2, 7, 22])
    batch = to_batch(encoded, rows)
    assert (batch.targets.tolist(), batch.targets.dtype) == ([7, 2, 7, 22], np.float32)
    assert batch.tokens.tolist() == encode(EXAMPLES.take(rows), tokenizer, 16).tokens.tolist()
    assert {array.dtype for array in (batch.tokens, batch.positions, batch.segments, batch.cu_seqlens)} == {
        np.dtype("i4")
    }


def test_each_epoch_is_its_own_permutation_and_ends_short(encoded):
    source = batches(encoded)
    assert source.steps_per_epoch == 3
    assert [source[step].targets for step in range(6)] == [10, 10, 3] * 2
    epochs = [contents(*(source[3 * epoch + step] for step in range(3))) for epoch in (0, 1, 10**9)]
    orders = {tuple(label for label, *_ in epoch) for epoch in epochs}
    assert len(orders) == 3
    assert [sorted(order) for order in orders] == [list(range(SIZE))] * 3
    assert len({key for epoch in epochs for _, key, *_ in epoch}) == 3 * SIZE


@pytest.mark.parametrize("step", [3, 5])
@pytest.mark.parametrize(("ranks", "micro_batch_size"), [(1, 1), (1, 3), (3, 2), (12, 4)])
def test_a_step_is_the_same_however_it_is_split(encoded, step, ranks, micro_batch_size):
    whole = contents(batches(encoded)[step])
    shares = [batches(encoded, micro_batch_size=micro_batch_size, rank=r, ranks=ranks)[step] for r in range(ranks)]
    assert sorted(contents(*shares)) == sorted(whole)
    for share in shares:
        assert (share.targets, share.tokens) == (len(whole), sum(len(tokens) for _, _, tokens, _ in whole))
        assert 1 <= max(len(batch.keys) for batch in share.micro_batches) <= micro_batch_size


def test_the_order_hash_follows_what_the_steps_hold(tokenizer, encoded, tmp_path):
    other_tokenizer = Tokenizer.load(write_vocab(tmp_path / "vocab.txt", VOCAB[::-1]))
    others = [
        batches(encoded, seed=2),
        batches(encoded, batch_size=9),
        batches(encode(EXAMPLES, tokenizer, 8)),
        batches(encode(EXAMPLES, other_tokenizer, 16)),
        batches(encode(Examples.of(EXAMPLES.texts, EXAMPLES.labels + 1), tokenizer, 16)),
    ]
    assert len({source.order_hash() for source in (batches(encoded), *others)}) == 6
    assert batches(encoded, micro_batch_size=2, rank=1, ranks=3).order_hash() == batches(encoded).order_hash()
