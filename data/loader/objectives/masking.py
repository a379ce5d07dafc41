"""Which tokens a masked objective hides, and what it shows in their place.

Every token draws a lot, and each unit takes tokens in the order of the lots until its sequence's budget is spent.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from paribus.data.loader.hashing import Keys, draw
from paribus.data.loader.objectives.packed import Int32, Int64, Packed

MaskUnit = Literal["token", "word", "span"]

_MILLION = 10**6  # shares are counted in millionths, so that no rounding of floats decides a mask
_LOT_BITS = 24
_NEVER = 1 << _LOT_BITS  # a turn after every lot
_UNCOVERED = _NEVER - 1  # the turn of an ordinary token that no span reaches
_SPAN_WEIGHTS = 0.8 ** np.arange(10)  # of 1 to 10 words: SpanBERT's geometric law, with p = 0.2
_SPAN_BOUNDS = (np.cumsum(_SPAN_WEIGHTS) / _SPAN_WEIGHTS.sum() * _MILLION).round().astype(np.uint64)


@dataclass(frozen=True)
class Masking:
    rate: float = 0.15
    unit: MaskUnit = "token"
    split: tuple[float, float, float] = (0.8, 0.1, 0.1)  # of the hidden tokens: [MASK], a random token, itself

    def apply(self, text: Packed) -> tuple[Int32, Int64]:
        """The inputs, and the ascending rows of the hidden tokens."""
        noise = draw(text.keys[text.sequence], text.position)
        rows = _PICKERS[self.unit](text, noise, self._budgets(text))
        deciding = _run_starts(rows) if self.unit == "span" else rows  # a span is treated as a whole
        action = _millionths(draw(noise[deciding], 0))
        masked, changed = round(self.split[0] * _MILLION), round(sum(self.split[:2]) * _MILLION)
        ids = text.vocabulary.ordinary_ids
        random, inputs = ids[draw(noise[rows], 1) % np.uint64(len(ids))], text.tokens.copy()
        inputs[rows] = np.where(action < masked, text.vocabulary.mask, np.where(action < changed, random, inputs[rows]))
        return inputs, rows

    def count(self, text: Packed) -> int:
        """How many tokens `apply` hides. Only whole words can fall short, where too few of them are single tokens."""
        budgets = self._budgets(text)
        if self.unit == "word":
            starts, ends = _word_bounds(text)
            singles = np.bincount(text.sequence[starts[ends - starts == 1]], minlength=len(budgets))
            if (unsure := singles < budgets).any():
                return int(budgets[~unsure].sum()) + len(self.apply(text.take(unsure))[1])
        return int(budgets.sum())

    def _budgets(self, text: Packed) -> Int64:
        """`rate` of each sequence's ordinary tokens, rounded half up; at least one if it has any."""
        ordinary = np.add.reduceat(text.is_ordinary, text.cu_seqlens[:-1], dtype=np.int64)
        budgets: Int64 = np.maximum((round(self.rate * _MILLION) * ordinary + _MILLION // 2) // _MILLION, ordinary > 0)
        return budgets


BERT_MASKING = Masking()


def _tokens(text: Packed, noise: Keys, budgets: Int64) -> Int64:
    return _earliest(text, _lots(noise), budgets)


def _words(text: Packed, noise: Keys, budgets: Int64) -> Int64:
    """As BERT's whole-word masking: a word that would overshoot the budget is passed over."""
    starts, ends = _word_bounds(text)
    waiting, left, taken = _by_lot(text, noise, starts), budgets.copy(), np.zeros(len(starts), bool)
    owners, sizes = text.sequence[starts], ends - starts
    while len(waiting := waiting[~taken[waiting] & (sizes[waiting] <= left[owners[waiting]])]):
        owner, spent = owners[waiting], np.cumsum(sizes[waiting])
        spent -= (spent - sizes[waiting])[np.searchsorted(owner, np.arange(len(left)))[owner]]
        fitting = waiting[spent <= left[owner]]
        taken[fitting] = True
        np.subtract.at(left, owners[fitting], sizes[fitting])
    return _ranges(starts[taken], sizes[taken])


def _spans(text: Packed, noise: Keys, budgets: Int64) -> Int64:
    """As SpanBERT: a span runs right from the word of a token that is not yet hidden. The budget cuts the last one."""
    # Each anchor ends up hidden, so the budget is always enough of them. Half of it nearly always is.
    for anchors in (np.minimum(budgets, budgets // 2 + 4), budgets):
        turns = _turns_in_spans(text, noise, anchors)
        if (turns[rows := _earliest(text, turns, budgets)] < _UNCOVERED).all():
            break
    return rows


def _turns_in_spans(text: Packed, noise: Keys, anchor_counts: Int64) -> Int64:
    """For each token, the turn of the span that hides it."""
    anchors = _tokens(text, noise, anchor_counts)
    anchors = anchors[_by_lot(text, noise, anchors)]
    owners, (starts, ends) = text.sequence[anchors], _word_bounds(text)
    turns = np.arange(len(anchors)) - (np.cumsum(anchor_counts) - anchor_counts)[owners]
    first = np.cumsum(np.bincount(starts, minlength=len(noise)))[anchors] - 1
    last = first + np.searchsorted(_SPAN_BOUNDS, draw(noise[anchors], 2) % np.uint64(_MILLION), "right")
    last = np.minimum(last, np.searchsorted(starts, text.cu_seqlens[1:])[owners] - 1)
    sizes = ends[last] - starts[first]

    # Whether an anchor counts depends only on earlier ones, so each round settles at least one more turn.
    counts = np.ones(len(anchors), bool)
    while True:
        hidden_at = np.full(len(text.tokens), _UNCOVERED)
        covered = _ranges(starts[first[counts]], sizes[counts])
        np.minimum.at(hidden_at, covered, np.repeat(turns[counts], sizes[counts]))
        if np.array_equal(still_shown := hidden_at[anchors] >= turns, counts):
            return hidden_at
        counts = still_shown


_PICKERS = {"token": _tokens, "word": _words, "span": _spans}


def _lots(noise: Keys) -> Int64:
    return (noise >> np.uint64(64 - _LOT_BITS)).astype(np.int64)


def _scores(sequence: Int64, turns: Int64, position: Int64) -> Int64:
    """They are distinct, and one sort of them ranks every sequence."""
    return sequence << (_LOT_BITS + 17) | turns << 16 | position


def _earliest(text: Packed, turns: Int64, budgets: Int64) -> Int64:
    """The rows of each sequence's ordinary tokens whose turns come first."""
    scores = _scores(text.sequence, turns | ~text.is_ordinary * _NEVER, text.position)
    first_left = np.sort(scores)[text.cu_seqlens[:-1] + budgets]
    return np.flatnonzero(scores < first_left[text.sequence])


def _by_lot(text: Packed, noise: Keys, rows: Int64) -> Int64:
    """The order of `rows` by sequence, and then by lot."""
    return np.argsort(_scores(text.sequence[rows], _lots(noise[rows]), text.position[rows]))


def _word_bounds(text: Packed) -> tuple[Int64, Int64]:
    """The first row of each word, and the row after its last. A special token is in no word."""
    goes_on = text.vocabulary.continues_word[text.tokens] & text.is_ordinary & np.roll(text.is_ordinary, 1)
    return np.flatnonzero(text.is_ordinary & ~goes_on), np.flatnonzero(text.is_ordinary & ~np.roll(goes_on, -1)) + 1


def _ranges(starts: Int64, sizes: Int64) -> Int64:
    rows: Int64 = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    return rows


def _run_starts(rows: Int64) -> Int64:
    """For each of the ascending `rows`, the first of the adjacent rows around it."""
    return np.maximum.accumulate(np.where(np.diff(rows, prepend=-2) > 1, rows, 0))


def _millionths(bits: Keys) -> Keys:
    """Uniform below a million. The leading digit is `bits % 10`, which gives BERT's split the masks it always had."""
    ten, rest = np.uint64(10), np.uint64(_MILLION // 10)
    return bits % ten * rest + bits // ten % rest
