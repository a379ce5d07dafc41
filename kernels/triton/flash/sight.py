"""The rule of `paribus.kernels.contract.mask`: what the rows that a program owns see of the other side."""

import triton
import triton.language as tl


@triton.jit
def span(
    index: tl.tensor, length: tl.tensor, prefix: tl.tensor, window: tl.tensor, OF_KEY: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The first and last key that a query sees, or query that sees a key.

    Queries beyond the sequence load zeros and add zeros. So a key's span may run past the end, with no mask there.
    """
    first, last = tl.maximum(index - window, 0), index + window
    if OF_KEY:
        first = tl.where(index < prefix, first, index)
    else:
        last = tl.minimum(tl.minimum(tl.maximum(index, prefix - 1), last), length - 1)
        first = tl.minimum(first, last)  # a query beyond the sequence sees a key too, and divides by no zero
    return first, last


@triton.jit
def plan_walk(
    owned: tl.tensor,
    length: tl.tensor,
    prefix: tl.tensor,
    window: tl.tensor,
    OWNED: tl.constexpr,
    WALKED: tl.constexpr,
    OF_KEYS: tl.constexpr,
    WINDOW: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """For the rows from `owned` on: the bounds of the loop over whole tiles, and of the loop over cut ones."""
    begin, last_of_first = span(owned, length, prefix, window, OF_KEYS)
    first_of_last, last = span(tl.minimum(owned + OWNED, length) - 1, length, prefix, window, OF_KEYS)
    end = tl.minimum(last + 1, length)
    whole_begin = tl.minimum((first_of_last + WALKED - 1) // WALKED * WALKED, end)
    whole_end = tl.maximum(tl.minimum((last_of_first + 1) // WALKED * WALKED, end), whole_begin)
    cut_begin, cut_end = begin // WALKED * WALKED, end - whole_end + whole_begin
    if not WINDOW and not OF_KEYS:  # all cut tiles come after the whole ones
        cut_begin, cut_end = whole_end, end
    return whole_begin, whole_end, cut_begin, cut_end


@triton.jit
def past_whole(turn: tl.tensor, whole_begin: tl.tensor, whole_end: tl.tensor) -> tl.tensor:
    """A window cuts tiles on both sides of the whole ones. One loop takes them all, by stepping over those."""
    return tl.where(turn < whole_begin, turn, turn + whole_end - whole_begin)


@triton.jit
def within(
    index: tl.tensor, first: tl.tensor, last: tl.tensor, OF_KEYS: tl.constexpr, WINDOW: tl.constexpr
) -> tl.tensor:
    """`[owned, walked]`: which of `index` lie in each row's span. Without a window, only one end of it can hide any.

    Count all three from the tile's start. Otherwise, for sm_90, the compiler packs the answers into bits and back.
    """
    is_after, is_before = index[None, :] >= first[:, None], index[None, :] <= last[:, None]
    return is_after & is_before if WINDOW else is_after if OF_KEYS else is_before
