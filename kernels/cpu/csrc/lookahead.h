// Fetches the next head's rows into the cache, a line at a time, while this head's scores are computed.
//
// A head's rows lie a page apart, which no hardware prefetcher follows. Waiting for them took a quarter of the time of
// causal attention.
#pragma once

#include <array>

#include "slice.h"

namespace paribus {

class Lookahead {
   public:
    static constexpr int ROWS = 64, LINE = 64;

    // One cache line of each of ROWS rows. Fetching cannot fault, so rows may lie beyond the array.
    struct Column {
        uintptr_t address, stride;
        INLINE void fetch(int row) const { __builtin_prefetch(reinterpret_cast<void*>(address + row * stride), 0, 2); }
    };

    Lookahead(int rows, int row_bytes) : rows_(rows), lines_(divide_up(row_bytes, LINE)) {}

    template <class T>
    void add(Slice<T> rows) {
        matrices_[count_++] = {reinterpret_cast<uintptr_t>(rows.data), rows.stride * sizeof(T)};
    }

    // Once all are given out, it names one line that is already there.
    Column next() {
        const int line = given_ % lines_, matrix = given_ / lines_ % count_, row = given_ / lines_ / count_ * ROWS;
        if (row >= rows_) return {reinterpret_cast<uintptr_t>(this), 0};
        ++given_;
        return {matrices_[matrix].address + row * matrices_[matrix].stride + line * LINE, matrices_[matrix].stride};
    }

    // A sequence of one tile has few turns in which to fetch, so it takes two columns in each.
    Column next_if(bool is_wanted) { return is_wanted ? next() : Column{reinterpret_cast<uintptr_t>(this), 0}; }

   private:
    std::array<Column, 5> matrices_;
    int rows_, lines_, count_ = 0, given_ = 0;
};

}  // namespace paribus
