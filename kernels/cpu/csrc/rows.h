// Threaded loops over rows. Work is cut by the number of rows alone, so the thread count never changes a result.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <new>

#include "simd.h"

namespace paribus {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// Uninitialised floats on a cache line's boundary.
class Buffer {
   public:
    explicit Buffer(int64_t size) : data_(static_cast<float*>(::operator new(sizeof(float) * size, ALIGNMENT))) {}
    Buffer(const Buffer&) = delete;
    ~Buffer() { ::operator delete(data_, ALIGNMENT); }
    operator float*() const { return data_; }

   private:
    static constexpr std::align_val_t ALIGNMENT{64};
    float* data_;
};

struct Rows {
    int64_t count, width;
    int threads;

    int64_t padded_width() const { return round_up(width, 16); }
    int64_t blocks() const { return std::min<int64_t>(divide_up(count, 32), 64); }

    // Calls body(row, scratch), where scratch has room for one padded row.
    template <class Body>
    void each(Body body) const {
        each_summing({}, [&](int64_t row, float* scratch, float*) { body(row, scratch); });
    }

    // Calls body(row, scratch, sums). The body adds its share of totals[k] to the padded row k of sums.
    template <class Body>
    void each_summing(std::initializer_list<float*> totals, Body body) const {
        const int64_t blocks = this->blocks(), stride = (1 + totals.size()) * padded_width();
        Buffer memory(blocks * stride);
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (blocks > 1)
        for (int64_t block = 0; block < blocks; ++block) {
            float *scratch = memory + block * stride, *sums = scratch + padded_width();
            std::fill(sums, scratch + stride, 0.0f);
            for (int64_t row = count * block / blocks; row < count * (block + 1) / blocks; ++row) {
                body(row, scratch, sums);
            }
        }
        const float* sums = memory;
        for (float* total : totals) {
            sums += padded_width();
            each_vector(width, [&](int64_t i, auto n) {
                Floats sum{};
                for (int64_t block = 0; block < blocks; ++block) sum += load(sums + block * stride + i);
                store(total + i, sum, n);
            });
        }
    }
};

}  // namespace paribus
