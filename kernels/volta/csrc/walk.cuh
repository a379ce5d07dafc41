// How rows travel through shared memory: the tiles that a block walks over, and the result for the rows that it owns.
#pragma once

#include "sequence.cuh"

// Two tiles for each of two turns. At the end they make room for the block's result.
__shared__ SharedRow staged[OWNED];
static_assert(TILE == 16 || TILE == 32);

// One turn of a walk: a tile of each of two matrices, and which of their rows the lane's two rows see.
struct Turn {
    int walked;
    const Tile &a, &b;
    unsigned seen[2];

    // Scores that the mask hides start at minus infinity and stay there, so that a cut tile needs no code of its own.
    DEVICE void start(Product& scores, int n) const {
        EACH(i, 8) scores[i] = seen[row_of(i)] >> column(n, i) & 1 ? 0.0f : __int_as_float(0xFF800000);
    }
};

DEVICE unsigned bits_from(int first) {
    unsigned bits;
    asm("shl.b32 %0, -1, %1;" : "=r"(bits) : "r"(max(first, 0)));  // unlike C++, PTX defines shifts of 32 and more
    return bits;
}

// Calls body(turn) on each tile of `a` and `b` that the warp's rows see. The next tiles are on their way meanwhile.
// A turn needs one barrier: it fills the half of `staged` that the turn before last used.
// Those who own keys also get each query's `statistics` in the rows of `a`.
template <bool OWNS_KEYS, class Body, class Statistics = float2 (*)(int)>
DEVICE void walk(const Sequence& sequence, int owned, Rows a, Rows b, Body body, Statistics statistics = nullptr) {
    const int begin = sequence.span<OWNS_KEYS>(owned).first / TILE * TILE;
    const int last = sequence.span<OWNS_KEYS>(min(owned + OWNED, sequence.length) - 1).last;
    const Span own = sequence.span<OWNS_KEYS>(owned + own_row());
    const int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;  // it carries this chunk of every 16th row

    Chunk next[2 * TILE / 16];
    float2 next_statistics;
    auto fetch = [&](int walked) {
        EACH(i, 2 * TILE / 16) {
            const int index = walked + row + 16 * i % TILE;
            next[i] = index <= last ? (16 * i < TILE ? a : b).at(sequence.token(index), chunk) : Chunk{};
        }
        if (OWNS_KEYS && threadIdx.x < TILE) {
            next_statistics = walked + lane() <= last ? statistics(sequence.token(walked + lane())) : float2{};
        }
    };

    fetch(begin);
#pragma unroll 1
    for (int walked = begin; walked <= last; walked += TILE) {
        SharedRow* const rows = staged + 2 * (walked & TILE);
        EACH(i, 2 * TILE / 16) rows[row + 16 * i].chunks[chunk] = next[i];
        if (OWNS_KEYS && threadIdx.x < TILE) rows[lane()].statistics = next_statistics;
        __syncthreads();

        const unsigned seen = bits_from(own.first - walked) & ~bits_from(min(own.last + 1 - walked, TILE));
        const bool is_idle = !__any_sync(ALL_LANES, seen);
        // Those who own keys are short of registers. Past the branch, the assembler can delay their loads as it must.
        if (is_idle || !OWNS_KEYS) fetch(walked + TILE);
        if (is_idle) continue;
        if (OWNS_KEYS) fetch(walked + TILE);
        Turn turn{walked, *(Tile*)rows, *(Tile*)(rows + TILE)};
        to_both_rows(turn.seen, seen);
        EACH(r, 2) turn.seen[r] >>= lane_column();
        body(turn);
    }
}

// Round the block's result, and write it by way of `staged`, so that neighbouring threads write neighbouring chunks.
DEVICE void store(const Sequence& sequence, int owned, Rows to, Features& result, const float (&factors)[2]) {
    EACH(n, SIZE / 8) EACH(i, 8) result[n][i] *= factors[row_of(i)];
    __syncthreads();
    EACH(chunk, CHUNKS) {
        const int n = chunk / 2 * 2;
        const uint2 low = to_own_row(result[n], chunk % 2), high = to_own_row(result[n + 1], chunk % 2);
        staged[own_row()].chunks[chunk] = {low.x, low.y, high.x, high.y};
    }
    __syncthreads();
    EACH(i, OWNED * CHUNKS / THREADS) {
        const int row = threadIdx.x / CHUNKS + i * THREADS / CHUNKS, chunk = threadIdx.x % CHUNKS;
        if (owned + row < sequence.length) to.at(sequence.token(owned + row), chunk) = staged[row].chunks[chunk];
    }
}

// The block's share of the bias's gradient, for the queries (`part` 0), keys (1) or values (2): the sum of the first
// `count` rows that `store` left in `staged`.
DEVICE void store_sums(float* sums, int part, int count) {
    if (threadIdx.x >= SIZE) return;
    float total = 0;
    for (int row = 0; row < min(count, OWNED); ++row) total += widen(((const Half*)staged[row].chunks)[threadIdx.x]);
    sums[(((long long)blockIdx.z * gridDim.x + blockIdx.x) * 3 + part) * WIDTH + head() * SIZE + threadIdx.x] = total;
}
