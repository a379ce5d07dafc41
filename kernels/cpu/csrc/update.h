// AdamW and LAMB on flat buffers, a chunk at a time. Overwrites the moments, the masters and their copies.
#pragma once

#include <cmath>
#include <vector>

#include "rows.h"

namespace paribus {

struct FlatState {
    float *masters, *grads, *means, *squares;
    bf16* copies;  // may be null
    int64_t chunk, chunks;
    const int32_t* bounds;
    int64_t matrices;
};

struct Rule {
    Rule(double beta1, double beta2, double eps, double decay, double lr, double factor, double first, double second)
        : rate1(1 - beta1), rate2(1 - beta2), eps(eps), decay(decay), lr(lr), factor(factor), correct1(1 / first),
          correct2(1 / second) {}
    float rate1, rate2, eps, decay, lr, factor, correct1, correct2;
};

// Calls body(i, master, direction) for each vector of a chunk, after moving its moments if it ADVANCES.
template <bool ADVANCES, class Body>
INLINE void each_direction(const FlatState s, const Rule rule, int64_t chunk, Body body) {
    const float decay = chunk < s.bounds[s.matrices] ? rule.decay : 0;
    for (int64_t i = chunk * s.chunk; i < (chunk + 1) * s.chunk; i += LANES) {
        Floats mean = load(s.means + i), square = load(s.squares + i), master = load(s.masters + i);
        if constexpr (ADVANCES) {
            const Floats grad = load(s.grads + i) * rule.factor;
            store(s.means + i, mean += (grad - mean) * rule.rate1);
            store(s.squares + i, square += (grad * grad - square) * rule.rate2);
        }
        body(i, master, mean * rule.correct1 / (sqrt(square * rule.correct2) + rule.eps) + decay * master);
    }
}

template <bool ADVANCES>
INLINE void move(const FlatState s, const Rule rule, int64_t chunk, float trust) {
    each_direction<ADVANCES>(s, rule, chunk, [=](int64_t i, Floats master, Floats direction) {
        store(s.masters + i, master -= rule.lr * trust * direction);
        if (s.copies) store(s.copies + i, master);
    });
}

// AdamW is one pass. With trust ratios, a first pass moves the moments and finds the norms.
inline void update(const FlatState s, const Rule rule, bool trusts, int threads) {
    if (!trusts) {
#pragma omp parallel for num_threads(threads)
        for (int64_t chunk = 0; chunk < s.chunks; ++chunk) move<true>(s, rule, chunk, 1);
        return;
    }
    std::vector<float> of_masters(s.chunks), of_directions(s.chunks), trust(s.chunks, 1);
#pragma omp parallel for num_threads(threads)
    for (int64_t chunk = 0; chunk < s.chunks; ++chunk) {
        Floats masters{}, directions{};
        each_direction<true>(s, rule, chunk, [&](int64_t, Floats master, Floats direction) {
            masters += master * master;
            directions += direction * direction;
        });
        of_masters[chunk] = sum_lanes(masters), of_directions[chunk] = sum_lanes(directions);
    }
    for (int64_t matrix = 0; matrix < s.matrices; ++matrix) {
        const int64_t first = s.bounds[matrix], end = s.bounds[matrix + 1];
        double masters = 0, directions = 0;
        for (int64_t chunk = first; chunk < end; ++chunk) masters += of_masters[chunk], directions += of_directions[chunk];
        if (masters > 0 && directions > 0) std::fill_n(&trust[first], end - first, std::sqrt(masters / directions));
    }
#pragma omp parallel for num_threads(threads)
    for (int64_t chunk = 0; chunk < s.chunks; ++chunk) move<false>(s, rule, chunk, trust[chunk]);
}

}  // namespace paribus
