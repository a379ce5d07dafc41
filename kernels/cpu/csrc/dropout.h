// The generator that kernels/contract/dropout.py specifies.
#pragma once

#include "simd.h"

namespace paribus {

constexpr uint32_t MAX_EXTENT = 1 << 16;

struct Dropout {
    uint64_t site;
    uint32_t threshold;
    float scale;
};

INLINE uint64_t mix64(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

class Stream {
   public:
    Stream(const Dropout& dropout, int64_t key, int head)
        : bits_(mix64(mix64(dropout.site + head) ^ uint64_t(key))),
          threshold_(dropout.threshold),
          scale_(dropout.scale) {}

    // What to multiply by, 0 or the scale, for consecutive columns of one row.
    INLINE Floats along_row(uint32_t row, uint32_t column) const {
        return factors(Words(lanes()) * WEYL + ((row * MAX_EXTENT + column) * WEYL + uint32_t(bits_)), Words{} + MIX_2);
    }

    // Likewise for the scores of consecutive queries, a key at a time.
    struct Queries;
    Queries queries(uint32_t first) const;

   private:
    static constexpr uint32_t WEYL = 0x9E3779B1, MIX_1 = 0x7FEB352D, MIX_2 = 0x846CA68B, STEP = 0x93D765DD, PATCH = 8;

    INLINE Floats factors(Words x, Words multiplier) const {
        if (!threshold_) return splat(scale_);
        x = (x ^ x >> 16 ^ uint32_t(bits_ >> 32)) * MIX_1;
        return (x ^ x >> 15) * multiplier >= threshold_ ? splat(scale_) : Floats{};
    }

    uint64_t bits_;
    uint32_t threshold_;
    float scale_;
};

struct Stream::Queries {
    Stream stream;
    Words counters;
    Words multipliers[2];  // for a patch's first key, and for its second

    INLINE Floats factors(uint32_t key) const {
        return stream.factors(counters + (key & ~PATCH) * WEYL, multipliers[key / PATCH % 2]);
    }
};

INLINE Stream::Queries Stream::queries(uint32_t first) const {
    const Words query = Words(lanes()) + first;
    const Words multiplier = (query & PATCH) != 0 ? Words{} + MIX_2 * STEP * STEP : Words{} + MIX_2;
    return {*this, (query & ~PATCH) * (MAX_EXTENT * WEYL) + uint32_t(bits_), {multiplier, multiplier * STEP}};
}

// Dropout on the features of packed rows.
struct RowDropout {
    Dropout dropout;
    const int64_t* keys;
    const int32_t* positions;

    // A function from a column to the factors of the vector that starts there.
    INLINE auto row(int64_t index) const {
        return [stream = Stream(dropout, keys[index], 0), position = positions[index]](int64_t column) {
            return stream.along_row(position, column);
        };
    }
};

}  // namespace paribus
