"""Each unit against a plain loop that is written from its definition, and fed the same random numbers."""

from itertools import pairwise

import numpy as np
import pytest

from paribus.data.loader.hashing import Stream, draw, stream_keys
from paribus.data.loader.objectives.masking import Masking
from paribus.data.loader.objectives.packed import Packed
from paribus.data.tokenizer.vocabulary import Vocabulary

UNK, CLS, SEP, MASK, FIRST_PIECE = 1, 2, 3, 4, 600
VOCABULARY = Vocabulary(1000, CLS, SEP, MASK, frozenset({0, UNK}), frozenset(range(FIRST_PIECE, 1000)))
LENGTHS = [1, 2, 3, 5, 0, 8, 13, 30, 100, 254] * 4


def packed(lengths, end=1000, unknown=0.05):
    rng = np.random.default_rng(0)
    texts = [np.where(rng.random(n) < unknown, UNK, rng.integers(5, end, n)) for n in lengths]
    tokens = np.concatenate([[CLS, *text, SEP] for text in texts]).astype(np.int32)
    cu_seqlens = np.cumsum([0, *(n + 2 for n in lengths)], dtype=np.int32)
    return Packed(tokens, cu_seqlens, stream_keys(0, Stream.MASKS, np.arange(len(lengths))), VOCABULARY)


def whole_words(words, noise, budget):
    hidden = []
    for word in sorted(words, key=lambda word: int(noise[word[0]]) >> 40):
        if len(hidden) + len(word) <= budget:
            hidden += word
    return hidden


def spans(words, noise, budget):
    weights = [0.2 * 0.8 ** (length - 1) for length in range(1, 11)]
    hidden, word_of = [], {position: index for index, word in enumerate(words) for position in word}
    for anchor in sorted(word_of, key=lambda position: int(noise[position]) >> 40):
        if anchor not in hidden:
            chance = int(draw(noise[[anchor]], 2)[0]) % 10**6 / 10**6
            length = next(n for n in range(1, 11) if chance < sum(weights[:n]) / sum(weights))
            first = word_of[anchor]
            hidden += [
                position for word in words[first : first + length] for position in word if position not in hidden
            ]
    return hidden[:budget]


@pytest.mark.parametrize("rate", [0.15, 0.4, 0.95, 1])
@pytest.mark.parametrize(("unit", "definition"), [("word", whole_words), ("span", spans)])
def test_a_unit_follows_its_definition(unit, definition, rate):
    text, expected = packed(LENGTHS), []
    for key, (start, end) in zip(text.keys, pairwise(text.cu_seqlens), strict=True):
        tokens, words = text.tokens[start:end], []
        for position in np.flatnonzero(tokens > MASK).tolist():
            if tokens[position] >= FIRST_PIECE and tokens[position - 1] > MASK:
                words[-1].append(position)
            else:
                words.append([position])
        budget = max(1, int(rate * sum(map(len, words)) + 0.5001))
        expected += sorted(start + row for row in definition(words, draw(key[None], np.arange(len(tokens))), budget))
    assert Masking(rate, unit).apply(text)[1].tolist() == expected
    assert Masking(rate, unit).count(text) == len(expected)


@pytest.mark.parametrize("unit", ["token", "word", "span"])
def test_a_text_of_special_tokens_has_nothing_to_hide(unit):
    text = packed([0, 3], unknown=1)
    inputs, rows = Masking(unit=unit).apply(text)
    assert (inputs.tolist(), rows.tolist()) == (text.tokens.tolist(), [])


@pytest.mark.parametrize(("rate", "counts"), [(0.4, [1, 4, 40, 204]), (0.001, [1, 1, 1, 1]), (1, [1, 10, 100, 510])])
def test_the_rate_is_met_in_each_sequence(rate, counts):
    text = packed([1, 10, 100, 510], unknown=0)
    assert np.bincount(text.sequence[Masking(rate).apply(text)[1]]).tolist() == counts


@pytest.mark.parametrize("split", [(1, 0, 0), (0.85, 0, 0.15), (0.25, 0.72, 0.03)])
def test_the_split_is_met(split):
    text = packed([200] * 1000)
    inputs, rows = Masking(0.5, split=split).apply(text)
    masked, kept = np.mean(inputs[rows] == MASK), np.mean(inputs[rows] == text.tokens[rows])
    assert [masked, 1 - masked - kept, kept] == pytest.approx(split, abs=0.005)


def test_a_span_is_treated_as_a_whole_and_has_spanberts_mean_length():
    text = packed([20_000] * 100, end=FIRST_PIECE, unknown=0)
    inputs, rows = Masking(0.01, "span").apply(text)
    runs = np.split(inputs[rows] == MASK, np.flatnonzero(np.diff(rows) > 1) + 1)
    assert all(run.all() or not run.any() for run in runs)
    assert np.mean([run.all() for run in runs]) == pytest.approx(0.8, abs=0.02)
    assert np.mean([len(run) for run in runs]) == pytest.approx(3.8, abs=0.1)
