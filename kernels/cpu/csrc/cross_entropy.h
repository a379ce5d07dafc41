// Bias, log-softmax, loss and gradient. Overwrites the logits, whose rows have `columns` >= rows.width elements.
#pragma once

#include <cmath>

#include "rows.h"

namespace paribus {

constexpr int32_t NO_TARGET = -1;

template <class T>
void cross_entropy(Rows rows, int64_t columns, T* logits, const float* bias, const int32_t* targets,
                   const float* scales, float* losses, float* bias_grad) {
    rows.each_summing({bias_grad}, [=](int64_t row, float* scratch, float* sums) {
        T* x = logits + row * columns;
        const int32_t target = targets[row];
        if (target == NO_TARGET) {
            losses[row] = 0;
            return std::fill(x, x + columns, T{});
        }

        Floats largest = splat(-INF), sum{};
        each_vector(rows.width, [&](int64_t i, auto n) {
            Floats z = first(n, load(x + i, n) + load(bias + i, n), -INF);
            store(scratch + i, z);
            largest = max(largest, z);
        });
        const float top = max_lanes(largest), margin = top - scratch[target];

        each_vector(rows.width, [&](int64_t i, auto) {
            Floats e = exp2((load(scratch + i) - top) * LOG2_E);
            store(scratch + i, e);
            sum += e;
        });
        const float total = sum_lanes(sum), factor = scales[row] / total;
        losses[row] = std::log(total) + margin;

        scratch[target] -= total;
        each_vector(rows.width, [&](int64_t i, auto n) {
            Floats g = load(scratch + i) * factor;
            store(x + i, g, n);
            add(sums + i, g);
        });
        std::fill(x + rows.width, x + columns, T{});
    });
}

}  // namespace paribus
