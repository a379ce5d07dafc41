// What one warp does with Volta's tensor cores. It owns 32 rows of a head, and meets the other side in tiles of TILE
// rows. TILE is a macro that the compiler is given.
//
// `mma.m8n8k4` makes four products of 8 x 8 at once, each in eight lanes. Here they take 8 owned rows each, and share
// the other operand. A lane gives one row of the left operand, and gets back 2 rows by 4 columns of the result.
// We are free to say which rows and columns those are. Each bit of a row or a column is a bit of the lane l, of the
// product's number n or of the accumulator's number i:
//
//     bit of the row or column     4    3    2    1    0
//     row of the left operand      l4   l1   l3   l2   l0        own_row
//     row of an accumulator        l4   i1   l3   l2   l0        first_row and row_of
//     column of an accumulator     n1   i2   n0   l1   i0        column and lane_column
//
// So a lane holds rows r and r + 8 by columns c and c + 8, which is a patch of dropout. And one shuffle turns four
// accumulators into four neighbours in the lane's own row, the next product's operand. Scores never leave registers.
#pragma once

#define DEVICE __device__ __forceinline__
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

using Half = unsigned short;
using Chunk = uint4;  // eight halves, the widest load

constexpr int SIZE = 64, CHUNKS = SIZE / 8, THREADS = 128, OWNED = THREADS;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

// A row in shared memory. The ninth chunk moves each row on by four banks, so that no load or store has a conflict.
struct SharedRow {
    Chunk chunks[CHUNKS];
    float2 statistics;  // of a query: its log-sum and its delta
};
using Tile = SharedRow[TILE];

using OwnRow = Chunk[CHUNKS];         // the left operand: all features of `own_row()`
using Product = float[8];             // the accumulators of one product
using Features = Product[SIZE / 8];   // a result of 32 rows by 64 features

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE bool has_second_row() { return lane() & 2; }

// Within the block's 128. `first_row` is the first of the two that the lane's accumulators lie in.
DEVICE int first_row() { return (threadIdx.x & ~15) | (threadIdx.x & 12) >> 1 | (threadIdx.x & 1); }
DEVICE int own_row() { return first_row() + 8 * has_second_row(); }

// Where accumulator `i` of product `n` lies: in the first or second row, and in this column plus `lane_column()`.
DEVICE constexpr int row_of(int i) { return i / 2 % 2; }
DEVICE constexpr int column(int n, int i) { return n / 2 * 16 + i / 4 * 8 + n % 2 * 4 + i % 2; }
DEVICE int lane_column() { return lane() & 2; }

// Lanes l and l ^ 2 hold the same two rows.
template <class T>
DEVICE T from_partner(T x) { return __shfl_xor_sync(ALL_LANES, x, 2); }

// A number for `own_row()` becomes one for each of the accumulators' rows.
template <class T>
DEVICE void to_both_rows(T (&both)[2], T own) {
    const T other = from_partner(own);
    both[0] = has_second_row() ? other : own, both[1] = has_second_row() ? own : other;
}

DEVICE float exp2_fast(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float widen(Half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

DEVICE unsigned round_pair(float low, float high) {
    unsigned pair;
    asm("{.reg .b16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high};}"
        : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

// Accumulators 4 `part` to 4 `part` + 3, as four halves of the lane's own row from `column(n, 4 * part)` on.
DEVICE uint2 to_own_row(const Product& c, int part) {
    const unsigned first = round_pair(c[4 * part], c[4 * part + 1]);
    const unsigned second = round_pair(c[4 * part + 2], c[4 * part + 3]);
    const unsigned other = from_partner(has_second_row() ? first : second);
    return has_second_row() ? uint2{other, second} : uint2{first, other};
}

#define MMA(LAYOUTS, c, a0, a1, b0, b1)                                                                           \
    asm volatile("mma.sync.aligned.m8n8k4." LAYOUTS ".f32.f16.f16.f32 "                                           \
                 "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"      \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]), "+f"(c[4]), "+f"(c[5]), "+f"(c[6]), "+f"(c[7]) \
                 : "r"(a0), "r"(a1), "r"(b0), "r"(b1))

// scores += own @ tile.T, for the eight rows of the tile that are the columns of product `n`.
DEVICE void add_scores(Product& scores, const OwnRow& own, const Tile& tile, int n) {
    const SharedRow& row = tile[column(n, 0) + lane() / 16 * 8 + lane() % 4];
    EACH(chunk, CHUNKS) {
        const Chunk a = own[chunk], b = row.chunks[chunk];
        MMA("row.col", scores, a.x, a.y, b.x, b.y);
        MMA("row.col", scores, a.z, a.w, b.z, b.w);
    }
}

// total += weights @ tile, for the same eight rows. The weights are rounded to fp16.
DEVICE void add_weighted(Features& total, const Product& weights, const Tile& tile, int n) {
    EACH(part, 2) {
        const uint2 a = to_own_row(weights, part);
        const SharedRow& row = tile[column(n, 4 * part) + lane() % 4];
        EACH(pair, CHUNKS / 2) {
            const Chunk b = row.chunks[2 * pair + lane() / 16];
            MMA("row.row", total[2 * pair], a.x, a.y, b.x, b.y);
            MMA("row.row", total[2 * pair + 1], a.x, a.y, b.z, b.w);
        }
    }
}
