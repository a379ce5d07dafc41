// The two plain reductions: the rows of partial sums, and a gradient's squared norm.
#pragma once

#include <numeric>
#include <vector>

#include "rows.h"

namespace paribus {

inline void add_rows(Rows rows, const float* x, float* into) {
    each_vector(rows.width, [=](int64_t i, auto n) {
        Floats sum{};
        for (int64_t row = 0; row < rows.count; ++row) sum += load(x + row * rows.width + i, n);
        add(into + i, sum, n);
    });
}

// fp32 within short runs and fp64 across them, so that 10^8 terms lose nothing.
inline double sum_of_squares(const float* x, int64_t size, int threads) {
    constexpr int64_t RUN = 2048;
    std::vector<float> sums(divide_up(size, RUN));
#pragma omp parallel for num_threads(threads) if (sums.size() > 16)
    for (int64_t start = 0; start < size; start += RUN) {
        Floats sum{};
        each_vector(std::min(RUN, size - start), [&](int64_t i, auto n) {
            Floats value = load(x + start + i, n);
            sum += value * value;
        });
        sums[start / RUN] = sum_lanes(sum);
    }
    return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace paribus
