// LayerNorm, alone or after bias, dropout and residual. Forward overwrites x with its normalized form.
// If the residual IS_STREAM, it is fp32, and both it and its gradient accumulate.
#pragma once

#include <cmath>

#include "dropout.h"
#include "rows.h"

namespace paribus {

// One LayerNorm over rows, fed and drained by the op that fuses it.
template <class T>
struct Norm {
    int64_t width;
    const float* weight;
    T* normalized;
    float* inverse_std;

    // read(i, n) gives the input, with zeros beyond n lanes; write(i, n, y) takes the output.
    template <class Read, class Write>
    INLINE void forward(int64_t row, float* scratch, const float* bias, float eps, Read read, Write write) const {
        Floats sum{}, squares{};
        each_vector(width, [&](int64_t i, auto n) {
            Floats x = read(i, n);
            store(scratch + i, x);
            sum += x;
        });
        const float mean = sum_lanes(sum) / width;
        each_vector(width, [&](int64_t i, auto n) {
            Floats centred = first(n, load(scratch + i) - mean, 0);
            squares += centred * centred;
        });
        const float scale = inverse_std[row] = 1 / std::sqrt(sum_lanes(squares) / width + eps);
        each_vector(width, [&](int64_t i, auto n) {
            Floats x = (load(scratch + i) - mean) * scale;
            store(normalized + row * width + i, x, n);
            write(i, n, x * load(weight + i, n) + load(bias + i, n));
        });
    }

    // With g = grad * weight, the input's gradient is (g - mean(g) - normalized * mean(g * normalized)) / std.
    // Adds the gradients of the weight and the bias to the first two padded rows of sums.
    template <class Read, class Write>
    INLINE void backward(int64_t row, float* scratch, float* sums, Read read, Write write) const {
        const T* x = normalized + row * width;
        float* bias_sums = sums + round_up(width, 16);
        Floats sum{}, projection{};
        each_vector(width, [&](int64_t i, auto n) {
            Floats grad = read(i, n), value = load(x + i, n), g = grad * load(weight + i, n);
            add(sums + i, grad * value);
            add(bias_sums + i, grad);
            store(scratch + i, g);
            sum += g;
            projection += g * value;
        });
        const float mean = sum_lanes(sum) / width, slope = sum_lanes(projection) / width, scale = inverse_std[row];
        each_vector(width, [&](int64_t i, auto n) {
            write(i, n, (load(scratch + i) - mean - load(x + i, n) * slope) * scale);
        });
    }
};

template <class T>
INLINE auto reader(const T* row) {
    return [row](int64_t i, auto n) { return load(row + i, n); };
}

template <class T>
INLINE auto writer(T* row) {
    return [row](int64_t i, auto n, Floats x) { store(row + i, x, n); };
}

template <class T>
void layer_norm(Rows rows, Norm<T> norm, const float* shift, float eps, T* out) {
    rows.each([=](int64_t row, float* scratch) {
        const int64_t at = row * rows.width;
        norm.forward(row, scratch, shift, eps, reader(norm.normalized + at), writer(out + at));
    });
}

template <class T>
void scale_and_shift(Rows rows, const T* normalized, const float* weight, const float* shift, T* out) {
    rows.each([=](int64_t row, float*) {
        const int64_t at = row * rows.width;
        each_vector(rows.width, [&](int64_t i, auto n) {
            store(out + at + i, load(normalized + at + i, n) * load(weight + i, n) + load(shift + i, n), n);
        });
    });
}

template <class T>
void layer_norm_backward(Rows rows, const T* grad, Norm<T> norm, T* x_grad, float* weight_grad, float* shift_grad) {
    rows.each_summing({weight_grad, shift_grad}, [=](int64_t row, float* scratch, float* sums) {
        const int64_t at = row * rows.width;
        norm.backward(row, scratch, sums, reader(grad + at), writer(x_grad + at));
    });
}

template <bool IS_STREAM, class T, class R>
void residual_norm(Rows rows, const float* bias, R* residual, RowDropout dropout, Norm<T> norm,
                   const float* shift, float eps, T* out) {
    rows.each([=](int64_t row, float* scratch) {
        const int64_t at = row * rows.width;
        auto read = [&, kept = dropout.row(row)](int64_t i, auto n) {
            Floats sum = (load(norm.normalized + at + i, n) + load(bias + i, n)) * kept(i) + load(residual + at + i, n);
            if constexpr (IS_STREAM) store(residual + at + i, sum, n);
            return sum;
        };
        norm.forward(row, scratch, shift, eps, read, writer(out + at));
    });
}

template <bool IS_STREAM, class T, class R>
void residual_norm_backward(Rows rows, const T* grad, RowDropout dropout, Norm<T> norm, T* x_grad, R* residual_grad,
                            float* bias_grad, float* weight_grad, float* shift_grad) {
    rows.each_summing({weight_grad, shift_grad, bias_grad}, [=](int64_t row, float* scratch, float* sums) {
        const int64_t at = row * rows.width;
        auto write = [&, kept = dropout.row(row)](int64_t i, auto n, Floats g) {
            if constexpr (IS_STREAM) g += load(residual_grad + at + i, n);
            store(residual_grad + at + i, g, n);
            g *= kept(i);
            store(x_grad + at + i, g, n);
            add(sums + 2 * rows.padded_width() + i, g);
        };
        norm.backward(row, scratch, sums, reader(grad + at), write);
    });
}

}  // namespace paribus
