// Small GEMMs for attention, on operands made of 32-bit words.
//
// A word holds DEPTH consecutive terms of a sum: one float, or two bf16 where the CPU multiplies such pairs.
// Words live in float arrays either way, so that one set of layouts and one GEMM serve both.
#pragma once

#include "rows.h"

namespace paribus {

struct FloatWords {
    static constexpr int DEPTH = 1;
    // Lane i of the result holds lane i of each vector.
    static INLINE Floats zip(const Floats (&x)[DEPTH]) { return x[0]; }
    // Puts a vector's elements at `index` of a row of words.
    static INLINE void put(float* row, int64_t index, Floats x) { store(row + index, x); }
    static INLINE Floats multiply_add(Floats sum, const float* a, Floats b) { return sum + *a * b; }
};

template <class T>
struct WordsFor : FloatWords {};

#if defined(__AVX512BF16__)
template <>
struct WordsFor<bf16> {
    static constexpr int DEPTH = 2;
    static INLINE Floats zip(const Floats (&x)[DEPTH]) {
        Words order = Words(lanes()) * 0x10001 + 0x100000;  // halves i and 16 + i
        return Floats(_mm512_permutexvar_epi16(__m512i(order), __m512i(_mm512_cvtne2ps_pbh(x[1], x[0]))));
    }
    static INLINE void put(float* row, int64_t index, Floats x) { store(reinterpret_cast<bf16*>(row) + index, x); }
    static INLINE Floats multiply_add(Floats sum, const float* a, Floats b) {
        return _mm512_dpbf16_ps(sum, __m512bh(_mm512_set1_ps(*a)), __m512bh(b));
    }
};
#endif

// Sixteen sums hide the latency of a multiply-add; AVX2 has registers for twelve, and older x86 for eight.
constexpr int BLOCK_ROWS = 4;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int BLOCK_VECTORS = 4;
#elif defined(__AVX2__) && !defined(__clang__)  // Clang spills one of twelve
constexpr int BLOCK_VECTORS = 3;
#else
constexpr int BLOCK_VECTORS = 2;
#endif

struct Matrix {
    float* data;
    int64_t stride;
    INLINE float* operator[](int64_t row) const { return data + row * stride; }
    INLINE Matrix from(int64_t row, int64_t column = 0) const { return {data + row * stride + column, stride}; }
};

enum Store { SET, ADD, ADD_TRANSPOSED };  // c = a b, c += a b, c += a.T b

template <class W, Store P, int VECTORS>
INLINE void multiply_block(Matrix c, Matrix a, Matrix b, int depth) {
    Floats sums[BLOCK_ROWS][VECTORS];
#pragma GCC unroll 16
    for (int i = 0; i < BLOCK_ROWS * VECTORS; ++i) {
        sums[i / VECTORS][i % VECTORS] = P == SET ? Floats{} : load(c[i / VECTORS] + i % VECTORS * LANES);
    }
    int k = 0;
    do {
#pragma GCC unroll 16
        for (int i = 0; i < BLOCK_ROWS * VECTORS; ++i) {
            const int m = i / VECTORS, v = i % VECTORS;
            sums[m][v] = W::multiply_add(sums[m][v], P == ADD_TRANSPOSED ? a[k] + m : a[m] + k, load(b[k] + v * LANES));
        }
    } while (++k < depth);
#pragma GCC unroll 16
    for (int i = 0; i < BLOCK_ROWS * VECTORS; ++i) {
        store(c[i / VECTORS] + i % VECTORS * LANES, sums[i / VECTORS][i % VECTORS]);
    }
}

// c is rows x columns, multiples of BLOCK_ROWS and LANES; each sum has `terms` terms, a multiple of DEPTH.
template <class W, Store P, int VECTORS = BLOCK_VECTORS>
void multiply(Matrix c, Matrix a, Matrix b, int rows, int columns, int terms) {
    int n = 0;
    for (; n + VECTORS * LANES <= columns; n += VECTORS * LANES) {
        for (int m = 0; m < rows; m += BLOCK_ROWS) {
            Matrix left = P == ADD_TRANSPOSED ? a.from(0, m) : a.from(m);
            multiply_block<W, P, VECTORS>(c.from(m, n), left, b.from(0, n), terms / W::DEPTH);
        }
    }
    if constexpr (VECTORS > 1) {
        if (n < columns) multiply<W, P, VECTORS - 1>(c.from(0, n), a, b.from(0, n), rows, columns - n, terms);
    }
}

// `from` is rows x columns, both multiples of LANES.
inline void transpose(Matrix to, Matrix from, int rows, int columns) {
    for (int row = 0; row < rows; row += LANES) {
        for (int column = 0; column < columns; column += LANES) {
            Floats block[LANES];
            for (int i = 0; i < LANES; ++i) block[i] = load(from[row + i] + column);
            transpose(block);
            for (int i = 0; i < LANES; ++i) store(to[column + i] + row, block[i]);
        }
    }
}

}  // namespace paribus
