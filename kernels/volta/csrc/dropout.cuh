// The generator of kernels/contract/dropout.py. DROPOUT and its constants are macros that the compiler is given.
#pragma once

#include "sequence.cuh"

template <bool OWNS_KEYS>
struct Dropout {
    static constexpr unsigned BY_OWNED = OWNS_KEYS ? WEYL : WEYL << 16, BY_WALKED = OWNS_KEYS ? WEYL << 16 : WEYL;
    unsigned counter, high, threshold;

    DEVICE static unsigned long long mix64(unsigned long long x) {
        x = (x ^ x >> 30) * MIX64_1;
        x = (x ^ x >> 27) * MIX64_2;
        return x ^ x >> 31;
    }

    DEVICE Dropout(const Call& call, const Sequence& sequence, int owned) : threshold(call.threshold) {
        const unsigned long long stream = DROPOUT ? mix64(mix64(call.site + head()) ^ call.keys[sequence.start]) : 0;
        counter = unsigned(stream) + (owned + first_row()) * BY_OWNED + lane_column() * BY_WALKED, high = stream >> 32;
        asm("" : "+r"(counter));  // or the compiler keeps its terms, in a register each
    }

    // For accumulator `i` of product `n`, in the tile from row `walked` on. The compiler shares a patch's hash.
    DEVICE bool keeps(int walked, int n, int i) const {
        unsigned x = counter + (walked + column(n, i % 2)) * BY_WALKED;
        x = (x ^ x >> 16 ^ high) * MIX_1;
        const bool is_second_query = OWNS_KEYS ? i / 4 : row_of(i), is_second_key = OWNS_KEYS ? row_of(i) : i / 4;
        const unsigned multiplier = MIX_2 * (is_second_query ? STEP * STEP : 1) * (is_second_key ? STEP : 1);
        return !DROPOUT || (x ^ x >> 15) * multiplier >= threshold;
    }
};
