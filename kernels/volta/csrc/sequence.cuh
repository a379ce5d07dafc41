// A block's sequence and head: its mask, its dropout, and the way its rows travel to and from the tensor cores.
//
// The grid is (128 owned rows, head, sequence), and rows are numbered in reading order. WIDTH, TILE, DROPOUT and
// the generator's constants are macros that the compiler is given.
#pragma once

#include "fragments.cuh"

constexpr float TO_LOG2 = 1.44269504f / 8;  // scores are scaled by 1 / sqrt(SIZE), and exponentials are in base 2

// The arguments that all three kernels end with.
struct Call {
    const int *cu_seqlens, *prefixes;
    int prefix, window, tokens;
    float scale;
    const unsigned long long* keys;
    unsigned long long site;
    unsigned threshold;
    float keep_scale;
};

// Two tiles for each of two turns. At the end they make room for the block's result.
__shared__ SharedRow staged[OWNED];
static_assert(TILE == 16 || TILE == 32);

// Read afresh each time. What follows from it is cheap to compute again, and the walk has no registers to keep it in.
DEVICE int head() {
    int index;
    asm volatile("mov.u32 %0, %%ctaid.y;" : "=r"(index));
    return index;
}

// The head's columns in the `part`-th of the `parts` matrices that lie side by side.
struct Rows {
    const Half* matrix;
    int part = 0, parts = 1;

    // Counted in chunks, all of a V100's memory fits an int.
    DEVICE Chunk& at(int token, int chunk) const {
        return ((Chunk*)matrix)[(token * parts + part) * (WIDTH / 8) + head() * CHUNKS + chunk];
    }
};

DEVICE int in_statistics(const Call& call, int token) { return head() * call.tokens + token; }

struct Span {
    int first, last;
};

struct Sequence {
    int start, length, prefix, window, origin, step;

    DEVICE Sequence(const Call& call) : start(call.cu_seqlens[blockIdx.z]), window(call.window) {
        const int own = call.prefix ? call.prefix : call.prefixes[blockIdx.z];
        length = call.cu_seqlens[blockIdx.z + 1] - start, prefix = abs(own);
        origin = own < 0 ? start + length - 1 : start, step = own < 0 ? -1 : 1;
    }

    DEVICE int token(int index) const { return origin + step * index; }

    // The rule of kernels/contract/mask.py: the keys that a query sees, or the queries that see a key.
    template <bool OF_KEY>
    DEVICE Span span(int index) const {
        const int first = max(index - window, 0), last = min(index + window, length - 1);
        if (index >= length) return {0, -1};
        return OF_KEY ? Span{index < prefix ? first : index, last} : Span{first, min(max(index, prefix - 1), last)};
    }

    // Zeros beyond the sequence.
    DEVICE void load(OwnRow& own, Rows from, int index) const {
        EACH(chunk, CHUNKS) own[chunk] = index < length ? from.at(token(index), chunk) : Chunk{};
    }
};

// The generator of kernels/contract/dropout.py.
template <bool OWNS_KEYS>
struct Dropout {
    static constexpr unsigned BY_OWNED = OWNS_KEYS ? WEYL : WEYL << 16, BY_WALKED = OWNS_KEYS ? WEYL << 16 : WEYL;
    unsigned counter, high, threshold;

    DEVICE static unsigned long long mix64(unsigned long long x) {
        x = (x ^ x >> 30) * MIX64_1;
        x = (x ^ x >> 27) * MIX64_2;
        return x ^ x >> 31;
    }

    DEVICE Dropout(const Call& call, const Sequence& sequence, int owned) : threshold(call.threshold) {
        const unsigned long long stream = DROPOUT ? mix64(mix64(call.site + head()) ^ call.keys[sequence.start]) : 0;
        counter = unsigned(stream) + (owned + first_row()) * BY_OWNED + lane_column() * BY_WALKED, high = stream >> 32;
        asm("" : "+r"(counter));  // or the compiler keeps its terms, in a register each
    }

    // For accumulator `i` of product `n`, in the tile from row `walked` on. The compiler shares a patch's hash.
    DEVICE bool keeps(int walked, int n, int i) const {
        unsigned x = counter + (walked + column(n, i % 2)) * BY_WALKED;
        x = (x ^ x >> 16 ^ high) * MIX_1;
        const bool is_second_query = OWNS_KEYS ? i / 4 : row_of(i), is_second_key = OWNS_KEYS ? row_of(i) : i / 4;
        const unsigned multiplier = MIX_2 * (is_second_query ? STEP * STEP : 1) * (is_second_key ? STEP : 1);
        return !DROPOUT || (x ^ x >> 15) * multiplier >= threshold;
    }
};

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
        if (OWNS_KEYS && threadIdx.x < TILE) next_statistics = walked + lane() <= last ? statistics(sequence.token(walked + lane())) : float2{};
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
        if (is_idle || !OWNS_KEYS) fetch(walked + TILE);
        if (is_idle) continue;
        if (OWNS_KEYS) fetch(walked + TILE);  // short of registers: within the body, the assembler can delay these loads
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
        const uint2 low = to_own_row(result[chunk / 2 * 2], chunk % 2), high = to_own_row(result[chunk / 2 * 2 + 1], chunk % 2);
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
