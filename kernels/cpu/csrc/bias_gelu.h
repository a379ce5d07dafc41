// gelu(x + bias), where gelu(x) = x * cdf(x) for the standard normal. Backward overwrites grad, and x with
// the result of forward.
#pragma once

#include "rows.h"

namespace paribus {

struct Normal {
    Floats cdf, density;
};

// The tail by Abramowitz and Stegun 26.2.17, within 7.5e-8. It shares its exponential with the density.
INLINE Normal normal(Floats x) {
    Floats density = 0.39894228f * exp2(x * x * (-0.5f * LOG2_E));
    Floats t = 1.0f / (1.0f + 0.2316419f * Floats(Words(x) & 0x7FFFFFFF));
    Floats series = 0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
    Floats tail = density * t * series;
    return {x < 0.0f ? tail : 1.0f - tail, density};
}

template <class T>
void bias_gelu(Rows rows, const T* x, const float* bias, T* out) {
    rows.each([=](int64_t row, float*) {
        each_vector(rows.width, [=, at = row * rows.width](int64_t i, auto n) {
            Floats z = load(x + at + i, n) + load(bias + i, n);
            store(out + at + i, z * normal(z).cdf, n);
        });
    });
}

template <class T>
void bias_gelu_backward(Rows rows, T* grad, T* x, const float* bias, float* bias_grad) {
    rows.each_summing({bias_grad}, [=](int64_t row, float*, float* sums) {
        each_vector(rows.width, [=, at = row * rows.width](int64_t i, auto n) {
            Floats z = load(x + at + i, n) + load(bias + i, n);
            Normal at_z = normal(z);
            Floats g = load(grad + at + i, n) * (at_z.cdf + z * at_z.density);
            store(grad + at + i, g, n);
            store(x + at + i, z * at_z.cdf, n);
            add(sums + i, g);
        });
    });
}

}  // namespace paribus
