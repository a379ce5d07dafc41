"""The kernels of attention, after FlashAttention-2: scores exist one tile at a time, and backward computes them again.

The grid is (tile, head, sequence), so programs that run together read the same keys and values from the L2 cache.

One compiled kernel serves every prefix and direction, and a second adds a window. It numbers a sequence's rows by
`index`, in reading order. Addresses go by the true `place`, which is `origin + step * index`.

Tiles that the mask hides are skipped. Those that it or the sequence's end cuts get a loop of their own, so that the
main loop compares nothing. (A branch in one loop would hide from Triton that one GEMM feeds the next, and for sm_80
the scores would then pass through shared memory.)

Scores are in base 2. Factors that are the same for all elements, such as dropout's scale, are applied after the loop.
"""
