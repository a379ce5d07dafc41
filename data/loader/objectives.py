"""The objectives: each turns packed `[CLS] text [SEP]` sequences into inputs, target rows and targets."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from paribus.data.loader.hashing import Keys, draw
from paribus.data.tokenizer.vocabulary import Vocabulary

Objective = Literal["mlm", "l2r", "r2l"]
Int32 = NDArray[np.int32]


def apply_objective(
    objective: Objective, tokens: Int32, cu_seqlens: Int32, keys: Keys, vocabulary: Vocabulary
) -> tuple[Int32, NDArray[np.int64], Int32]:
    """Return inputs, ascending target rows and targets. A sequence's mask depends on its tokens and key alone."""
    if objective == "mlm":
        return _mask(tokens, cu_seqlens, keys, vocabulary)
    unpredicting, shift = {"l2r": (cu_seqlens[1:] - 1, 1), "r2l": (cu_seqlens[:-1], -1)}[objective]
    rows = np.delete(np.arange(len(tokens)), unpredicting)
    return tokens, rows, tokens[rows + shift]


def count_targets(objective: Objective, tokens: Int32, cu_seqlens: Int32, vocabulary: Vocabulary) -> int:
    """The number of targets that `apply_objective` gives, whatever the keys."""
    if objective == "mlm":
        return int(_masked_counts(vocabulary.is_ordinary[tokens], cu_seqlens).sum())
    return len(tokens) - (len(cu_seqlens) - 1)


def _masked_counts(ordinary: NDArray[np.bool_], cu_seqlens: Int32) -> NDArray[np.int64]:
    """15% of each sequence's ordinary tokens, rounded half up; at least one if it has any."""
    candidates = np.add.reduceat(ordinary, cu_seqlens[:-1], dtype=np.int64)
    counts: NDArray[np.int64] = np.maximum((15 * candidates + 50) // 100, candidates > 0)
    return counts


def _mask(
    tokens: Int32, cu_seqlens: Int32, keys: Keys, vocabulary: Vocabulary
) -> tuple[Int32, NDArray[np.int64], Int32]:
    ordinary = vocabulary.is_ordinary[tokens]
    counts = _masked_counts(ordinary, cu_seqlens)
    sequence = np.repeat(np.arange(len(keys)), np.diff(cu_seqlens))
    position = np.arange(len(tokens)) - cu_seqlens[sequence]
    noise = draw(keys[sequence], position)

    # Scores of (sequence, is special, 24 random bits, position) are distinct, and one sort ranks every sequence.
    scores = (sequence << 41) | (~ordinary).astype(np.int64) << 40 | (noise >> np.uint64(40)).astype(np.int64) << 16
    scores |= position
    first_unmasked = np.sort(scores)[cu_seqlens[:-1] + counts]
    rows = np.flatnonzero(scores < first_unmasked[sequence])

    targets, action = tokens[rows], draw(noise[rows], 0) % np.uint64(10)
    random = vocabulary.ordinary_ids[draw(noise[rows], 1) % np.uint64(len(vocabulary.ordinary_ids))]
    inputs = tokens.copy()
    inputs[rows] = np.where(action < 8, vocabulary.mask, np.where(action == 8, random, targets))
    return inputs, rows, targets
