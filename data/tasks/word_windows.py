"""Sentences as sequences in which every word has a token. One that is too long becomes several windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from paribus.data.loader.objectives.packed import Int32, Int64
from paribus.data.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class WordPlaces:
    """Of W words, in the N windows of S sentences."""

    firsts: Int64  # [W], the position of the word's first token in its window
    lasts: Int64  # [W]
    window_starts: Int64  # [N + 1], counted in words
    sentence_starts: Int64  # [S + 1], counted in windows


def in_windows(sentences: Sequence[Sequence[str]], tokenizer: Tokenizer, room: int) -> tuple[Int32, Int64, WordPlaces]:
    """The windows' tokens and lengths. Each is `[CLS] words [SEP]`, with at most `room` tokens of words."""
    distinct = list(dict.fromkeys(chain.from_iterable(sentences)))
    stand_in = [tokenizer.mask if tokenizer.unk is None else tokenizer.unk]  # for a word that normalizes to nothing
    spelled = zip(distinct, tokenizer.for_words.encode(distinct), strict=True)
    pieces = {word: ids[:room] or stand_in for word, ids in spelled}
    by_sentence = [list(_cut([pieces[word] for word in sentence], room)) for sentence in sentences]
    windows = list(chain.from_iterable(by_sentence))
    tokens = chain.from_iterable([tokenizer.cls, *chain(*window), tokenizer.sep] for window in windows)

    sizes = np.fromiter((len(ids) for window in windows for ids in window), np.int64)
    window_starts, ends = _starts(windows), np.concatenate([[0], sizes.cumsum()])
    lasts = ends[1:] - np.repeat(ends[window_starts[:-1]], np.diff(window_starts))
    places = WordPlaces(lasts - sizes + 1, lasts, window_starts, _starts(by_sentence))
    return np.fromiter(tokens, np.int32), np.diff(ends[window_starts]) + 2, places


def _starts(groups: Sequence[Sequence[object]]) -> Int64:
    return np.cumsum([0, *map(len, groups)], dtype=np.int64)


def _cut(words: list[list[int]], room: int) -> Iterator[list[list[int]]]:
    """Between words and into nearly equal parts, so that the last is not a word or two with no context."""
    left, start = sum(map(len, words)), 0
    while left:
        wanted, end, size = left / -(-left // room), start, 0
        while size < wanted and size + len(words[end]) <= room:
            end, size = end + 1, size + len(words[end])
        yield words[start:end]
        left, start = left - size, end
