// The rule of kernels/contract/mask.py.
#pragma once

#include <cstdlib>

#include "simd.h"

namespace paribus {

// For one sequence. A query is an int, or Ints for several.
struct Sight {
    int length, prefix, window;
    bool is_reversed;

    template <class I>
    INLINE I first_key(I query) const {
        return query > window ? query - window : I{};
    }

    template <class I>
    INLINE I last_key(I query) const {
        I last = query < prefix ? I{} + (prefix - 1) : query;
        last = last < query + window ? last : query + window;
        return last < length ? last : I{} + (length - 1);
    }
};

struct Mask {
    const int32_t* prefixes;  // for each sequence, if `prefix` is 0
    int prefix, window;

    Sight of(int64_t sequence, int length) const {
        const int own = prefix ? prefix : prefixes[sequence];
        return {length, std::abs(own), window, own < 0};
    }
};

}  // namespace paribus
