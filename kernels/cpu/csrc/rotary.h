// Rotary positions. Forward overwrites the queries and keys of qkv, and backward those of its gradient.
#pragma once

#include "rows.h"

namespace paribus {

struct Turns {
    const float* table;  // for each position, size / 2 cosines and then as many sines
    const int32_t* positions;
    int64_t size;

    // Turns the heads among the first `width` features of x, back if `sign` is -1. Tells seen(i, n, result) of each.
    template <class T, class Seen>
    INLINE void rotate(int64_t row, T* x, int64_t width, float sign, Seen seen) const {
        const int64_t half = size / 2;
        const float* angles = table + positions[row] * size;
        for (int64_t head = 0; head < width; head += size) {
            each_vector(half, [&](int64_t i, auto n) {
                Floats cos = load(angles + i, n), sin = sign * load(angles + half + i, n);
                Floats a = load(x + head + i, n), b = load(x + head + half + i, n);
                Floats left = a * cos - b * sin, right = b * cos + a * sin;
                store(x + head + i, left, n);
                store(x + head + half + i, right, n);
                seen(head + i, n, left);
                seen(head + half + i, n, right);
            });
        }
    }
};

template <class T>
void rotary(Rows rows, T* qkv, Turns turns) {
    rows.each([=](int64_t row, float*) {
        turns.rotate(row, qkv + row * rows.width, rows.width / 3 * 2, 1, [](int64_t, auto, Floats) {});
    });
}

template <class T>
void rotary_backward(Rows rows, T* grad, Turns turns, float* bias_grad) {
    const int64_t values = rows.width / 3 * 2;
    rows.each_summing({bias_grad}, [=](int64_t row, float*, float* sums) {
        T* const x = grad + row * rows.width;
        turns.rotate(row, x, values, -1, [=](int64_t i, auto n, Floats g) { add(sums + i, g, n); });
        each_vector(rows.width - values, [=](int64_t i, auto n) { add(sums + values + i, load(x + values + i, n), n); });
    });
}

}  // namespace paribus
