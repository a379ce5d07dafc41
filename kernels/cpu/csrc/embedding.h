// Up to three gathers, their sum, LayerNorm and dropout. Backward adds to the tables' gradients.
#pragma once

#include <array>

#include "norm.h"

namespace paribus {

struct Lookup {
    float* table;  // null if the model has no such table
    const int32_t* ids;
};
using Lookups = std::array<Lookup, 3>;

template <class T>
void embedding(Rows rows, Lookups lookups, Norm<T> norm, const float* shift, float eps, RowDropout dropout, T* out) {
    rows.each([=](int64_t row, float* scratch) {
        auto read = [&](int64_t i, auto n) {
            Floats sum{};
            for (Lookup lookup : lookups) {
                if (lookup.table) sum += load(lookup.table + lookup.ids[row] * rows.width + i, n);
            }
            return sum;
        };
        auto write = [&, kept = dropout.row(row)](int64_t i, auto n, Floats y) {
            store(out + row * rows.width + i, y * kept(i), n);
        };
        norm.forward(row, scratch, shift, eps, read, write);
    });
}

template <class T>
void embedding_backward(Rows rows, const T* grad, Lookups grads, Norm<T> norm, RowDropout dropout, float* weight_grad,
                        float* shift_grad) {
    const int64_t width = rows.width;
    Buffer sum_grad(rows.count * width);
    rows.each_summing({weight_grad, shift_grad}, [&](int64_t row, float* scratch, float* sums) {
        auto read = [&, kept = dropout.row(row)](int64_t i, auto n) {
            return load(grad + row * width + i, n) * kept(i);
        };
        norm.backward(row, scratch, sums, read, writer(sum_grad + row * width));
    });

    // Each thread owns some columns and walks the rows in order, so repeated ids need no atomics.
    constexpr int64_t COLUMNS = 64;
#pragma omp parallel for num_threads(rows.threads)
    for (int64_t start = 0; start < width; start += COLUMNS) {
        for (int64_t row = 0; row < rows.count; ++row) {
            each_vector(std::min(COLUMNS, width - start), [&](int64_t i, auto n) {
                Floats g = load(sum_grad + row * width + start + i, n);
                for (Lookup lookup : grads) {
                    if (lookup.table) add(lookup.table + lookup.ids[row] * width + start + i, g, n);
                }
            });
        }
    }
}

}  // namespace paribus
