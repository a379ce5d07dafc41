"""Fill a batch up to one of a few sizes, so that one CUDA graph serves many batches.

The filling is whole sequences that no target depends on. It changes no loss and no gradient, except by rounding.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from paribus.data.loader.batches import Batch
from paribus.kernels.contract.backend import NO_TARGET, round_up

LEAST_STEP = 64


def _step(count: int) -> int:
    """From one size to the next. Beyond 2,048 it is at most 3% of the count."""
    return max(1 << count.bit_length() >> 6, LEAST_STEP)


def filled(batch: Batch, max_seqlen: int) -> Batch:
    """`max_seqlen` is the most tokens that a sequence may have."""
    count, sequences, step = len(batch.tokens), len(batch.keys), _step(len(batch.tokens))
    extra, spare = round_up(count, step) - count, -(-step // max_seqlen)
    ends = np.minimum(max_seqlen * np.arange(1, spare + 1), extra)  # the last of them may be empty
    places = np.arange(extra, dtype=np.int32)

    rows, last_rows, targets = batch.target_rows, batch.last_rows, batch.targets
    if len(targets) != sequences or len(last_rows):  # with a label for each sequence, their number does not vary
        missing = round_up(max(len(targets), 1), _step(len(targets))) - len(targets)
        rows = _with_free_rows(rows, missing, count + extra)
        last_rows = _with_free_rows(last_rows, missing, count + extra) if len(last_rows) else last_rows
        targets = np.concatenate([targets, np.full(missing, NO_TARGET)], dtype=np.int32)
    return Batch(
        tokens=np.concatenate([batch.tokens, batch.tokens[places % count]]),
        positions=np.concatenate([batch.positions, places % max_seqlen]),
        segments=np.concatenate([batch.segments, np.zeros_like(places)]),
        cu_seqlens=np.concatenate([batch.cu_seqlens, count + ends], dtype=np.int32),
        keys=np.concatenate([batch.keys, np.zeros(spare, batch.keys.dtype)]),
        target_rows=rows,
        targets=targets,
        weights=_padded(batch.weights, len(targets), 0),
        prefixes=_padded(batch.prefixes, sequences + spare, 1),
        draws=_padded(batch.draws, len(targets), 1),
        token_weights=_padded(batch.token_weights, count + extra, 0),
        last_rows=last_rows,
    )


def _with_free_rows(rows: NDArray[np.int64], missing: int, tokens: int) -> NDArray[np.int64]:
    """None comes twice, or backward would overwrite a target's gradient."""
    is_free = np.ones(tokens, bool)
    is_free[rows] = False
    return np.concatenate([rows, np.flatnonzero(is_free)[:missing]])


def _padded(array: NDArray[Any], length: int, value: int) -> NDArray[Any]:
    """One that is not used stays so."""
    filling = np.full((length - len(array) if len(array) else 0, *array.shape[1:]), value, array.dtype)
    return np.concatenate([array, filling])
