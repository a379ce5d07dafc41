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
        if (!threshold_) return splat(scale_);
        const Words x = mix(Words(lanes()) * WEYL + (row * MAX_EXTENT + column) * WEYL);
        return x * MIX_2 >= threshold_ ? splat(scale_) : Floats{};
    }

   private:
    friend class ScoreDropout;
    static constexpr uint32_t WEYL = 0x9E3779B1, MIX_1 = 0x7FEB352D, MIX_2 = 0x846CA68B;

    // All of the hash but its last multiplication.
    INLINE Words mix(Words counter) const {
        Words x = counter + uint32_t(bits_);
        x = (x ^ x >> 16 ^ uint32_t(bits_ >> 32)) * MIX_1;
        return x ^ x >> 15;
    }

    uint64_t bits_;
    uint32_t threshold_;
    float scale_;
};

// For the scores of a vector of queries with some keys, which lie within one tile of 64.
class ScoreDropout {
   public:
    INLINE ScoreDropout(const Stream stream, uint32_t first_query, uint32_t first_key, uint32_t keys)
        : threshold_(stream.threshold_) {
        const Words query = Words(lanes()) + first_query, counter = (query & ~PATCH) * (MAX_EXTENT * Stream::WEYL);
        multipliers_[0] = (query & PATCH) != 0 ? Words{} + Stream::MIX_2 * STEP * STEP : Words{} + Stream::MIX_2;
        multipliers_[1] = multipliers_[0] * STEP;
        for (uint32_t key = first_key / 16 * 16; threshold_ && key < first_key + keys; key += 16) {
            Words* const mixed = mixed_[key / 16 % 4];
            for (uint32_t i = 0; i < PATCH; ++i) mixed[i] = stream.mix(counter + (key + i) * Stream::WEYL);
        }
    }

    // The caller applies the scale, to its sums.
    INLINE Floats drop(Floats weights, uint32_t key) const {
        if (!threshold_) return weights;
        return mixed_[key / 16 % 4][key % PATCH] * multipliers_[key / PATCH % 2] >= threshold_ ? weights : Floats{};
    }

   private:
    static constexpr uint32_t STEP = 0x93D765DD, PATCH = 8;
    Words mixed_[4][PATCH], multipliers_[2];
    uint32_t threshold_;
};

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
