// One head's columns of one sequence.
#pragma once

#include "tile.h"

namespace paribus {

template <class T>
struct Slice {
    T* data;
    int64_t stride;
    int length, size;

    // Zeros outside the slice.
    INLINE Floats get(int row, int column) const {
        if (row >= length || column >= size) return Floats{};
        const T* at = data + row * stride + column;
        return column + LANES <= size ? load(at) : load(at, size - column);
    }

    void set(int start, int rows, Matrix from, float factor) const {
        for (int row = 0; row < std::min(rows, length - start); ++row) {
            T* to = data + (start + row) * stride;
            each_vector(size, [&](int64_t i, auto n) { store(to + i, load(from[row] + i) * factor, n); });
        }
    }
};

}  // namespace paribus
