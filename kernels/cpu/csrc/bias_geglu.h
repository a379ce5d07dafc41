// gelu(a) * b, for the halves a and b of x + bias. Backward overwrites x with its gradient, and grad with the result of
// forward. The rows are those of x, so out and grad are half as wide.
#pragma once

#include "bias_gelu.h"

namespace paribus {

template <class T>
void bias_geglu(Rows rows, const T* x, const float* bias, T* out) {
    const int64_t half = rows.width / 2;
    rows.each([=](int64_t row, float*) {
        each_vector(half, [=, from = x + row * rows.width](int64_t i, auto n) {
            Floats a = load(from + i, n) + load(bias + i, n), b = load(from + half + i, n) + load(bias + half + i, n);
            store(out + row * half + i, a * normal(a).cdf * b, n);
        });
    });
}

template <class T>
void bias_geglu_backward(Rows rows, T* grad, T* x, const float* bias, float* bias_grad) {
    const int64_t half = rows.width / 2;
    rows.each_summing({bias_grad}, [=](int64_t row, float*, float* sums) {
        each_vector(half, [=, both = x + row * rows.width, out = grad + row * half](int64_t i, auto n) {
            Floats a = load(both + i, n) + load(bias + i, n), b = load(both + half + i, n) + load(bias + half + i, n);
            Normal at_a = normal(a);
            Floats g = load(out + i, n), gate = a * at_a.cdf;
            Floats a_grad = g * b * (at_a.cdf + a * at_a.density), b_grad = g * gate;
            store(both + i, a_grad, n);
            store(both + half + i, b_grad, n);
            store(out + i, gate * b, n);
            add(sums + i, a_grad, n);
            add(sums + half + i, b_grad, n);
        });
    });
}

}  // namespace paribus
