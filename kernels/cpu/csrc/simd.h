// Vectors of the widest kind that this build's flags allow. Everything else is written against these few functions.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__AVX512F__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))

namespace paribus {

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));
using Words = uint32_t __attribute__((vector_size(4 * LANES)));
using Halves = uint16_t __attribute__((vector_size(2 * LANES)));

struct bf16 {
    uint16_t bits;
};

constexpr float INF = std::numeric_limits<float>::infinity();
constexpr float LOG2_E = 1.44269504f;

INLINE Floats splat(float x) { return x - Floats{}; }
INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

template <int... I>
INLINE Ints iota(std::integer_sequence<int, I...>) {
    return Ints{I...};
}
INLINE Ints lanes() { return iota(std::make_integer_sequence<int, LANES>{}); }

// `x` in the first `count` lanes, and `other` in the rest.
INLINE Floats first(int count, Floats x, float other) {
    return count == LANES ? x : lanes() < count ? x : splat(other);
}

// Calls body(index, count) for each vector of a row. All but the last get their count as a compile-time constant.
template <class Body>
INLINE void each_vector(int64_t size, Body body) {
    int64_t i = 0;
    for (; i + LANES <= size; i += LANES) body(i, std::integral_constant<int, LANES>{});
    if (i < size) body(i, int(size - i));
}

// Loads fill the lanes beyond `count` with zeros, and stores leave that memory alone.
INLINE Floats load(const float* from, int count = LANES) {
    Floats x{};
    std::memcpy(&x, from, sizeof(float) * count);
    return x;
}

INLINE Floats load(const bf16* from, int count = LANES) {
    Halves x{};
    std::memcpy(&x, from, sizeof(bf16) * count);
#if defined(__AVX512F__)
    return Floats(Words(_mm512_maskz_cvtepu16_epi32(0xFFFF, __m256i(x))) << 16);
#else
    return Floats(__builtin_convertvector(x, Words) << 16);
#endif
}

INLINE Halves round_to_bf16(Floats x) {
#if defined(__AVX512BF16__)
    return Halves(_mm512_cvtneps_pbh(x));
#else
    Words bits = Words(x);
    Words nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return __builtin_convertvector(x == x ? nearest_even : Words{} + 0x7FC0, Halves);
#endif
}

INLINE void store(float* to, Floats x, int count = LANES) { std::memcpy(to, &x, sizeof(float) * count); }

INLINE void store(bf16* to, Floats x, int count = LANES) {
    Halves rounded = round_to_bf16(x);
    std::memcpy(to, &rounded, sizeof(bf16) * count);
}

INLINE void add(float* to, Floats x, int count = LANES) { store(to, load(to, count) + x, count); }

// a[0], b[0], a[1], b[1], ... from the lower (Half = 0) or upper (1) halves.
template <int Half, int... I>
INLINE Floats interleave(Floats a, Floats b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (I / 2 + I % 2 * LANES + Half * LANES / 2)...);
#else
    return __builtin_shuffle(a, b, Ints{(I / 2 + I % 2 * LANES + Half * LANES / 2)...});
#endif
}

template <int Half>
INLINE Floats interleave(Floats a, Floats b) {
    return interleave<Half>(a, b, std::make_integer_sequence<int, LANES>{});
}

// Each perfect shuffle rotates the bits of (row, lane) by one, so log2(LANES) of them swap row and lane.
INLINE void transpose(Floats (&rows)[LANES]) {
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        Floats next[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; ++i) {
            next[2 * i] = interleave<0>(rows[i], rows[i + LANES / 2]);
            next[2 * i + 1] = interleave<1>(rows[i], rows[i + LANES / 2]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; ++i) rows[i] = next[i];
    }
}

INLINE float sum_lanes(Floats x) {
    for (int round = 1; round < LANES; round *= 2) x = interleave<0>(x, x) + interleave<1>(x, x);
    return x[0];
}

INLINE float max_lanes(Floats x) {
    for (int round = 1; round < LANES; round *= 2) x = max(interleave<0>(x, x), interleave<1>(x, x));
    return x[0];
}

INLINE Floats sqrt(Floats x) {
#if defined(__AVX512F__)
    return _mm512_maskz_sqrt_ps(0xFFFF, x);
#else
    for (int i = 0; i < LANES; ++i) x[i] = __builtin_sqrtf(x[i]);  // compilers make one instruction of it
    return x;
#endif
}

// 2^x for x below 127, to 2e-7. Keeps NaN. Below -100 it gives exactly 0, which keeps slow subnormals out.
INLINE Floats exp2(Floats x) {
    constexpr float ROUNDER = 12582912.0f + 127;  // 1.5 * 2^23 leaves round(x) + 127 in the low bits of the sum
    x = x < -100.0f ? splat(-127.0f) : x;
    Floats shifted = x + ROUNDER;
    Floats f = x - (shifted - ROUNDER);
    Floats series = 0.693146978f + f * (0.240222421f + f * (0.0555073374f + f * (0.00967151265f + f * 0.00132647271f)));
    return (1.0f + f * series) * Floats(Words(shifted) << 23);
}

}  // namespace paribus
