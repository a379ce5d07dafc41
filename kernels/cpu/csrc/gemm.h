// c = a b.T + bias, or that added to c, with fp32 sums.
//
// The operands are words (see tile.h). b is packed whole and first. a is read where it lies if it can be, and otherwise
// each task packs it, a band at a time. The terms of an element are summed in runs of one fixed length, so neither
// threads nor the other rows change a bit of it.
#pragma once

#include "tile.h"

namespace paribus {

// It needs AVX2 or AVX-512, and words that can be copied as they lie in memory.
template <class T>
constexpr bool HAS_GEMM = LANES >= 8 && sizeof(T) * WordsFor<T>::DEPTH == sizeof(float);

// [rows, terms], stored that way or transposed.
template <class T>
struct Operand {
    const T* data;
    int64_t rows, terms;
    bool is_transposed;
};

template <class T, class Out>
class Gemm {
    using W = WordsFor<T>;
    static constexpr int DEPTH = W::DEPTH;

    // A block's sums fill three quarters of the registers. A run of a band, of two panels and a group's sums share L2.
    static constexpr int ROWS = 6, VECTORS = LANES / 4, PANEL = VECTORS * LANES;
    static constexpr int BAND = 96, GROUP = 768 / PANEL, RUN = 384;
    static constexpr int STRIDE = RUN + LANES;  // keeps a block's rows in different cache sets

   public:
    Gemm(Operand<T> a, Operand<T> b, const T* bias, Out* c, bool adds)
        : a(a), b(b), bias(bias), c(c), adds(adds), words(round_up(divide_up(a.terms, DEPTH), LANES)) {}

    void run(int threads) const {
        const int64_t bands = divide_up(a.rows, BAND), panels = divide_up(b.rows, PANEL), steps = words / LANES;
        const int64_t wanted = threads > 1 ? divide_up(8 * threads, bands) : 1;  // so that threads finish together
        const int64_t groups = std::min(panels, std::max(divide_up(panels, GROUP), wanted));
        Buffer packed(panels * PANEL * words);
#pragma omp parallel num_threads(threads)
        {
#pragma omp for
            for (int64_t piece = 0; piece < steps * panels; ++piece) {  // in the order in which b lies in memory
                // A piece is read across dozens of rows, which no prefetcher follows. But the pieces of those rows lie
                // together, so each fetches its share of the rows that come next.
                constexpr int PIECE = PANEL * LANES * DEPTH;
                fetch<PIECE>(b.data, PIECE, piece + (b.is_transposed ? panels : steps), 1, b.rows * b.terms / PIECE);
                b.is_transposed ? pack_panel(packed, piece % panels, piece / panels * LANES)
                                : pack_panel(packed, piece / steps, piece % steps * LANES);
            }
            Buffer band(BAND * STRIDE), sums(words > RUN ? GROUP * BAND * PANEL : 0);
#pragma omp for schedule(dynamic) nowait
            for (int64_t task = 0; task < groups * bands; ++task) {
                const int64_t group = task / bands, top = task % bands * BAND;
                const int64_t first = panels * group / groups, end = panels * (group + 1) / groups;
                multiply(top, (task + threads) % bands * BAND, first, end, band, packed, sums);
            }
        }
    }

   private:
    int run_length(int64_t word) const { return std::min<int64_t>(RUN, words - word); }

    // Of a panel's run in the packed b. The panels of one run lie side by side, in the order of their use.
    int64_t place(int64_t word, int64_t panel) const {
        return (word * divide_up(b.rows, PANEL) + panel * run_length(word)) * PANEL;
    }

    // One band of a with some panels of b. The band at next_top is the one that this thread is likely to get next.
    void multiply(int64_t top, int64_t next_top, int64_t first, int64_t end, float* band, const float* packed,
                  float* sums) const {
        const int height = std::min<int64_t>(BAND, a.rows - top);
        for (int64_t word = 0; word < words; word += RUN) {
            const int length = run_length(word);
            const bool is_last = word + length == words;
            const Matrix left = band_of(band, top, height, word);
            const int64_t share = divide_up(RUN * DEPTH, (end - first) * divide_up(height, ROWS));
            int64_t coming = is_last ? 0 : (word + RUN) * DEPTH;
            const int64_t next_run = place(is_last ? 0 : word + RUN, first);
            for (int64_t panel = first; panel < end; ++panel) {
                const float* right = packed + place(word, panel);
                const float* next = packed + (panel + 1 < end ? place(word, panel + 1) : next_run);
                for (int row = 0; row < height; row += ROWS) {
                    if (a.is_transposed) fetch<BAND>(a.data + (is_last ? next_top : top), a.rows, coming, share, a.terms);
                    if (is_last) fetch<PANEL>(c + panel * PANEL, b.rows, top + row, ROWS, a.rows);
                    coming += share;
                    alignas(64) float block[ROWS * PANEL];
                    multiply_block(block, left.from(row), right, length, next + row * length * PANEL / BAND);
                    if (words > RUN) {
                        float* earlier = sums + ((panel - first) * BAND + row) * PANEL;
                        for (int i = 0; i < ROWS * PANEL; i += LANES) {
                            const Floats total = word ? load(block + i) + load(earlier + i) : load(block + i);
                            store((is_last ? block : earlier) + i, total);
                        }
                    }
                    if (is_last) finish(block, top + row, panel * PANEL);
                }
            }
        }
    }

    // Asks the cache for WIDTH columns of `count` rows from the `first`, as far as the matrix has so many `rows`.
    template <int WIDTH, class U>
    static INLINE void fetch(const U* x, int64_t stride, int64_t first, int64_t count, int64_t rows) {
        for (int64_t row = first; row < std::min(first + count, rows); ++row) {
            for (int i = 0; i < WIDTH; i += 64 / sizeof(U)) __builtin_prefetch(x + row * stride + i, 0, 2);
        }
    }

    // A run of a band as [row][word], in a itself or else in `band`.
    Matrix band_of(float* band, int64_t top, int height, int64_t word) const {
        if (!a.is_transposed && a.terms == words * DEPTH && height % ROWS == 0) {
            return {reinterpret_cast<float*>(const_cast<T*>(a.data)) + top * words + word, words};
        }
        pack_band({band, STRIDE}, round_up(height, ROWS), top, word);
        return {band, STRIDE};
    }

    // Each block also fetches its share of the panel that comes next. With the loop over k unrolled, GCC spills the sums.
    static INLINE void multiply_block(float* to, Matrix left, const float* right, int length, const float* next) {
        Floats sums[ROWS * VECTORS] = {};
        int k = 0;
        do {
            __builtin_prefetch(next + k * (ROWS * PANEL / BAND), 0, 2);
#pragma GCC unroll 24
            for (int i = 0; i < ROWS * VECTORS; ++i) {
                const float* word = left[i / VECTORS] + k;
                sums[i] = W::multiply_add(sums[i], word, load(right + k * PANEL + i % VECTORS * LANES));
            }
        } while (++k < length);
#pragma GCC unroll 24
        for (int i = 0; i < ROWS * VECTORS; ++i) store(to + i * LANES, sums[i]);
    }

    INLINE void finish(const float* block, int64_t top, int64_t column) const {
        const T* shift = bias ? bias + column : nullptr;
        const int64_t height = std::min<int64_t>(ROWS, a.rows - top), width = b.rows;
        const bool adds = this->adds;
        Out* out = c + top * width + column;
        for (int row = 0; row < height; ++row, out += width) {
            each_vector(std::min<int64_t>(PANEL, width - column), [&](int64_t i, auto n) {
                Floats x = load(block + row * PANEL + i);
                if (shift) x += load(shift + i, n);
                store(out + i, adds ? x + load(out + i, n) : x, n);
            });
        }
    }

    // LANES words of a row of an operand that is not transposed, with zeros outside it.
    static INLINE Floats words_of(Operand<T> x, int64_t row, int64_t word) {
        const int64_t left = x.terms - word * DEPTH;
        Floats some{};
        if (row >= x.rows) return some;
        const T* from = x.data + row * x.terms + word * DEPTH;
        left >= LANES * DEPTH ? std::memcpy(&some, from, sizeof some) : std::memcpy(&some, from, sizeof(T) * left);
        return some;
    }

    // One word of each of LANES rows of a transposed operand, likewise.
    static INLINE Floats word_across(Operand<T> x, int64_t row, int64_t word) {
        Words halves{};
        for (int64_t d = 0, term = word * DEPTH; d < DEPTH && term < x.terms && row < x.rows; ++d, ++term) {
            const T* from = x.data + term * x.rows + row;
            halves |= Words(row + LANES <= x.rows ? load(from) : load(from, x.rows - row)) >> int(16 * (DEPTH - 1 - d));
        }
        return Floats(halves);
    }

    // LANES words of LANES rows: a vector to each word if BY_WORD, and otherwise to each row.
    template <bool BY_WORD>
    static INLINE void pack_square(Matrix to, Operand<T> x, int64_t row, int64_t word) {
        Floats square[LANES];
        for (int i = 0; i < LANES; ++i) {
            square[i] = x.is_transposed ? word_across(x, row, word + i) : words_of(x, row + i, word);
        }
        if (x.is_transposed != BY_WORD) transpose(square);
        for (int i = 0; i < LANES; ++i) store(to[i], square[i]);
    }

    // to[row][word], for a run of a. The terms of a transposed one lie pages apart, which no prefetcher follows.
    void pack_band(Matrix to, int rows, int64_t top, int64_t word) const {
        const Operand<T> x = a;
        const int length = run_length(word);
        if (x.is_transposed) {
            for (int k = 0; k < length; k += LANES) {
                for (int row = 0; row < rows; row += LANES) {
                    const T* later = x.data + (word + k + 2 * LANES) * DEPTH * x.rows + top + row;
                    for (int i = 0; i < LANES * DEPTH; ++i) __builtin_prefetch(later + i * x.rows);
                    pack_square<false>(to.from(row, k), x, top + row, word + k);
                }
            }
            return;
        }
        for (int row = 0; row < rows; ++row) {
            for (int k = 0; k < length; k += LANES) store(to[row] + k, words_of(x, top + row, word + k));
        }
    }

    // LANES words of a panel of b.
    void pack_panel(float* packed, int64_t panel, int64_t word) const {
        const Matrix to{packed + place(word - word % RUN, panel) + word % RUN * PANEL, PANEL};
        for (int row = 0; row < PANEL; row += LANES) pack_square<true>(to.from(0, row), b, panel * PANEL + row, word);
    }

    const Operand<T> a, b;
    const T* const bias;  // may be null
    Out* const c;
    const bool adds;
    const int64_t words;  // of a row, padded with zeros
};

}  // namespace paribus
