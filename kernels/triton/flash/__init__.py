"""The kernels of attention, after FlashAttention-2: scores exist one tile at a time, and backward computes them again.

The grid is (tile, head, sequence), so programs that run together read the same keys and values from the L2 cache.

One compiled kernel serves all three masks. It counts a sequence's rows by `index`, which under the reverse mask runs
from the last row to the first; in that order the reverse mask is the causal one. Addresses and dropout go by the true
`place`, which is `origin + step * index`. A query sees the keys up to `index + window_right`.

Tiles that the mask hides are skipped. Those that it or the sequence's end cuts get a loop of their own, so that the
main loop compares nothing. (A branch in one loop would hide from Triton that one GEMM feeds the next, and for sm_80
the scores would then pass through shared memory.)

Scores are in base 2. Factors that are the same for all elements, such as dropout's scale, are applied after the loop.
"""
