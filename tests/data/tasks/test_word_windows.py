from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.tasks.example_batches import ExampleBatches, encode, to_batch
from paribus.data.tasks.examples import Examples
from paribus.data.tokenizer.tokenizer import Tokenizer
from tests.data.support import write_gpt2_files

SOME_WORDS = ["babu", "debu.", "fibu.gobu", "\u200d", "", "[SEP]", "kubu" + "." * 20]


def encoded(sentences, tokenizer, seq_len):
    """Each word's label is its number."""
    labels = np.arange(sum(map(len, sentences)), dtype=np.int32)
    return encode(Examples.of(list(map(tuple, sentences)), labels, "word"), tokenizer, seq_len)


def tokens_by_word(batch):
    places = zip(batch.targets.tolist(), batch.target_rows, batch.last_rows, strict=True)
    return {word: batch.tokens[first : last + 1].tolist() for word, first, last in places}


@given(st.lists(st.lists(st.sampled_from(SOME_WORDS), max_size=12), min_size=1, max_size=5), st.integers(3, 16))
def test_every_word_has_its_own_tokens_in_a_window_that_fits(corpus, sentences, seq_len):
    tokenizer, split = corpus.tokenizer, encoded(sentences, corpus.tokenizer, seq_len)
    batch = to_batch(split, np.arange(len(split.lengths))[::-1])
    expected = [ids[: seq_len - 2] or [tokenizer.unk] for ids in tokenizer.encode(list(chain(*sentences)))]
    assert tokens_by_word(batch) == dict(enumerate(expected))
    assert len(batch.tokens) == split.work.tokens == sum(map(len, expected)) + 2 * len(split.lengths)
    assert (len(split), split.work.targets) == (len(sentences), len(expected))
    for window in np.split(batch.tokens, batch.cu_seqlens[1:])[:-1]:
        assert (window[0], window[-1], 2 < len(window) <= seq_len) == (tokenizer.cls, tokenizer.sep, True)


def test_windows_are_as_few_and_as_even_as_they_can_be(corpus):
    assert (encoded([["babu"] * 10, ["babu"] * 21], corpus.tokenizer, 12).lengths - 2).tolist() == [10, 7, 7, 7]


@pytest.mark.parametrize(("micro_batch_size", "ranks"), [(99, 1), (2, 1), (1, 3)])
def test_a_step_has_the_same_sentences_however_they_are_cut_and_shared(micro_batch_size, ranks, corpus):
    def step(seq_len, **share):
        split = encoded([["babu"] * size for size in (1, 9, 4, 2, 7)], corpus.tokenizer, seq_len)
        return ExampleBatches(split, seed=1, batch_size=4, **share)[2]

    (whole,) = step(20, micro_batch_size=99).micro_batches
    steps = [step(5, micro_batch_size=micro_batch_size, rank=rank, ranks=ranks) for rank in range(ranks)]
    batches = [batch for each in steps for batch in each.micro_batches]
    assert sorted(chain(*(batch.targets for batch in batches))) == sorted(whole.targets)
    assert {each.targets for each in steps} == {len(whole.targets)}
    assert max(len(batch.keys) for batch in batches) <= micro_batch_size
    keys = list(chain(*(batch.keys for batch in batches)))
    assert len(set(keys)) == len(keys) > 4


def test_byte_level_words_get_the_space_that_they_have_in_a_sentence(tmp_path):
    original, words = write_gpt2_files(tmp_path), ["Babu", "badu", "北京"]
    tokenizer = Tokenizer.load(tmp_path)
    found = tokens_by_word(to_batch(encoded([[*words, ""]], tokenizer, 40), np.arange(1)))
    assert found[0] + found[1] + found[2] == original.encode(" " + " ".join(words)).ids
    assert found[3] == [tokenizer.mask]  # it has no unknown token
    assert tokenizer.encode(words[:1]) != [found[0]]
