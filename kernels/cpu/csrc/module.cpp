// The Python face of the kernels. This file is compiled once for each instruction set, as the module MODULE_NAME.
// Python allocates every output. Here arrays are only checked and handed on.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"
#include "attention.h"
#include "bias_geglu.h"
#include "bias_gelu.h"
#include "cross_entropy.h"
#include "embedding.h"
#include "gemm.h"
#include "rotary.h"
#include "sums.h"
#include "update.h"

namespace paribus {
namespace {

using In = const Array&;
using Maybe = const std::optional<Array>&;
using DropoutTuple = std::tuple<uint64_t, uint32_t, double>;

Dropout unpack(DropoutTuple dropout) {
    const auto [site, threshold, scale] = dropout;
    return {site, threshold, float(scale)};
}

// Checks the arguments of a row-wise op against the shape of its first.
template <class T>
struct Checked : Rows {
    Checked(In x, int threads) : Rows{extent(x, "x", 0), extent(x, "x", 1), threads} {}

    T* matrix(In array, const char* name) const { return data<T>(array, name, {count, width}); }
    float* vector(In array, const char* name) const { return data<float>(array, name, {width}); }

    T* half_matrix(In array, const char* name) const {
        require(width % 2 == 0, "x", "has an odd width");
        return data<T>(array, name, {count, width / 2});
    }

    template <bool IS_STREAM>
    auto* residual(In array, const char* name) const {
        return data<std::conditional_t<IS_STREAM, float, T>>(array, name, {count, width});
    }

    Norm<T> norm(In weight, In normalized, In inverse_std) const {
        return {width, vector(weight, "weight"), matrix(normalized, "normalized"),
                data<float>(inverse_std, "inverse_std", {count})};
    }

    RowDropout dropout(DropoutTuple dropout, In keys, In positions) const {
        return {unpack(dropout), data<int64_t>(keys, "keys", {count}), data<int32_t>(positions, "positions", {count})};
    }

    Lookup lookup(In table, In ids, const char* name) const {
        const int64_t size = extent(table, "table", 0);
        return {data<float>(table, "table", {size, width}), indices(ids, name, count, size)};
    }

    Lookups lookups(In word, Maybe position, Maybe segment, In tokens, In positions, In segments) const {
        return {lookup(word, tokens, "tokens"), position ? lookup(*position, positions, "positions") : Lookup{},
                segment ? lookup(*segment, segments, "segments") : Lookup{}};
    }

    Turns turns(In table, In positions) const {
        const int64_t length = extent(table, "turns", 0), size = extent(table, "turns", 1);
        require(size % 2 == 0 && width % (3 * size) == 0, "turns", "is not as wide as a head of even size");
        return {data<float>(table, "turns", {length, size}), indices(positions, "positions", count, length), size};
    }
};

template <class Body>
void on_rows(In x, int threads, Body body) {
    dispatch(x, [&](auto element) { body(Checked<decltype(element)>(x, threads)); });
}

template <class T>
Attention<T> checked_attention(In qkv, In context, In log_sum, In cu_seqlens, In keys, In prefixes, int prefix,
                               int window, DropoutTuple dropout, int threads) {
    const int64_t tokens = extent(context, "context", 0), hidden = extent(context, "context", 1);
    const int64_t heads = extent(log_sum, "log_sum", 0), sequences = extent(cu_seqlens, "cu_seqlens", 0) - 1;
    require(hidden % heads == 0, "heads", "does not divide the width");
    const Mask mask{data<int32_t>(prefixes, "prefixes", {sequences}), prefix, window};
    require(0 <= window && window <= 1 << 30, "window", "is out of range");
    const int32_t *starts = data<int32_t>(cu_seqlens, "cu_seqlens", {sequences + 1}), *end = starts + sequences + 1;
    require(starts[0] == 0 && starts[sequences] == tokens && std::is_sorted(starts, end), "cu_seqlens",
            "must rise from 0 to the number of tokens");
    return {data<T>(qkv, "qkv", {tokens, 3 * hidden}), data<T>(context, "context", {tokens, hidden}),
            data<float>(log_sum, "log_sum", {heads, tokens}), tokens, sequences, int(heads), int(hidden / heads),
            starts, data<int64_t>(keys, "keys", {tokens}), mask, unpack(dropout), threads};
}

// Without noconvert, nanobind would copy a strided array, and what a kernel wrote to it would be lost.
template <class... Arguments, class Result>
void define(nb::module_& module, const char* name, Result (*function)(Arguments...)) {
    module.def(name, function, (void(sizeof(Arguments)), nb::arg().noconvert())...);
}

void define_norms(nb::module_& m) {
    define(m, "layer_norm", +[](int threads, In x, In weight, In shift, double eps, In inverse_std, In out) {
        on_rows(x, threads, [&](auto c) {
            layer_norm(c, c.norm(weight, x, inverse_std), c.vector(shift, "shift"), eps, c.matrix(out, "out"));
        });
    });
    define(m, "scale_and_shift", +[](int threads, In normalized, In weight, In shift, In out) {
        on_rows(normalized, threads, [&](auto c) {
            scale_and_shift(c, c.matrix(normalized, "normalized"), c.vector(weight, "weight"), c.vector(shift, "shift"),
                            c.matrix(out, "out"));
        });
    });
    define(m, "layer_norm_backward", +[](int threads, In grad, In weight, In normalized, In inverse_std, In x_grad,
                                         In weight_grad, In shift_grad) {
        on_rows(grad, threads, [&](auto c) {
            layer_norm_backward(c, c.matrix(grad, "grad"), c.norm(weight, normalized, inverse_std),
                                c.matrix(x_grad, "x_grad"), c.vector(weight_grad, "weight_grad"),
                                c.vector(shift_grad, "shift_grad"));
        });
    });
}

template <bool IS_STREAM>
void define_residual_norm(nb::module_& m, const char* forward, const char* backward) {
    define(m, forward, +[](int threads, In x, In bias, In residual, DropoutTuple dropout, In keys, In positions,
                           In weight, In shift, double eps, In inverse_std, In out) {
        on_rows(x, threads, [&](auto c) {
            auto* sum = c.template residual<IS_STREAM>(residual, IS_STREAM ? "stream" : "residual");
            residual_norm<IS_STREAM>(c, c.vector(bias, "bias"), sum, c.dropout(dropout, keys, positions),
                                     c.norm(weight, x, inverse_std), c.vector(shift, "shift"), eps, c.matrix(out, "out"));
        });
    });
    define(m, backward, +[](int threads, In grad, DropoutTuple dropout, In keys, In positions, In weight, In normalized,
                            In inverse_std, In x_grad, In residual_grad, In bias_grad, In weight_grad, In shift_grad) {
        on_rows(grad, threads, [&](auto c) {
            auto* sum_grad = c.template residual<IS_STREAM>(residual_grad, IS_STREAM ? "stream_grad" : "residual_grad");
            residual_norm_backward<IS_STREAM>(c, c.matrix(grad, "grad"), c.dropout(dropout, keys, positions),
                                              c.norm(weight, normalized, inverse_std), c.matrix(x_grad, "x_grad"),
                                              sum_grad, c.vector(bias_grad, "bias_grad"),
                                              c.vector(weight_grad, "weight_grad"), c.vector(shift_grad, "shift_grad"));
        });
    });
}

void define_rotary(nb::module_& m) {
    define(m, "rotary", +[](int threads, In qkv, In turns, In positions) {
        on_rows(qkv, threads, [&](auto c) { rotary(c, c.matrix(qkv, "qkv"), c.turns(turns, positions)); });
    });
    define(m, "rotary_backward", +[](int threads, In grad, In turns, In positions, In bias_grad) {
        on_rows(grad, threads, [&](auto c) {
            rotary_backward(c, c.matrix(grad, "grad"), c.turns(turns, positions), c.vector(bias_grad, "bias_grad"));
        });
    });
}

void define_embedding(nb::module_& m) {
    define(m, "embedding", +[](int threads, In word, Maybe position, Maybe segment, In tokens, In segments,
                               DropoutTuple dropout, In keys, In positions, In weight, In shift, double eps,
                               In normalized, In inverse_std, In out) {
        on_rows(out, threads, [&](auto c) {
            Lookups lookups = c.lookups(word, position, segment, tokens, positions, segments);
            embedding(c, lookups, c.norm(weight, normalized, inverse_std), c.vector(shift, "shift"), eps,
                      c.dropout(dropout, keys, positions), c.matrix(out, "out"));
        });
    });
    define(m, "embedding_backward", +[](int threads, In grad, In word, Maybe position, Maybe segment, In tokens,
                                        In segments, DropoutTuple dropout, In keys, In positions, In weight,
                                        In normalized, In inverse_std, In weight_grad, In shift_grad) {
        on_rows(grad, threads, [&](auto c) {
            Lookups grads = c.lookups(word, position, segment, tokens, positions, segments);
            embedding_backward(c, c.matrix(grad, "grad"), grads, c.norm(weight, normalized, inverse_std),
                               c.dropout(dropout, keys, positions), c.vector(weight_grad, "weight_grad"),
                               c.vector(shift_grad, "shift_grad"));
        });
    });
}

void define_attention(nb::module_& m) {
    define(m, "attention", +[](int threads, In qkv, In context, In log_sum, In cu_seqlens, In keys, In prefixes,
                               int prefix, int window, DropoutTuple dropout) {
        dispatch(qkv, [&](auto element) {
            auto a = checked_attention<decltype(element)>(qkv, context, log_sum, cu_seqlens, keys, prefixes, prefix,
                                                          window, dropout, threads);
            each_head(a, [](auto head, auto next) { head.forward(next); });
        });
    });
    define(m, "attention_backward", +[](int threads, In qkv, In context, In log_sum, In cu_seqlens, In keys,
                                        In prefixes, int prefix, int window, DropoutTuple dropout, In grad,
                                        In qkv_grad, In sums) {
        dispatch(qkv, [&](auto element) {
            using T = decltype(element);
            auto a = checked_attention<T>(qkv, context, log_sum, cu_seqlens, keys, prefixes, prefix, window, dropout,
                                          threads);
            const T* from = data<T>(grad, "grad", {a.tokens, a.heads * a.size});
            T* to = data<T>(qkv_grad, "qkv_grad", {a.tokens, 3 * a.heads * a.size});
            float* bias_sums = data<float>(sums, "sums", {a.sequences, 3 * a.heads * a.size});
            each_head(a, [=](auto head, auto next) { head.backward(next, from, to, bias_sums); });
        });
    });
}

#if defined(__AVX2__)
template <class T>
Operand<T> checked_operand(In x, const char* name, int64_t rows, int64_t terms, bool is_transposed) {
    const T* elements = is_transposed ? data<T>(x, name, {terms, rows}) : data<T>(x, name, {rows, terms});
    return {elements, rows, terms, is_transposed};
}

void define_gemm(nb::module_& m) {
    define(m, "gemm", +[](int threads, In a, bool a_transposed, In b, bool b_transposed, std::optional<Array> bias,
                             In c, bool adds) {
        dispatch(a, [&](auto element) {
            using T = decltype(element);
            if constexpr (HAS_GEMM<T>) {
                const int64_t rows = extent(c, "c", 0), columns = extent(c, "c", 1);
                const int64_t terms = extent(a, "a", a_transposed ? 0 : 1);
                const Operand<T> left = checked_operand<T>(a, "a", rows, terms, a_transposed);
                const Operand<T> right = checked_operand<T>(b, "b", columns, terms, b_transposed);
                const T* shift = bias ? data<T>(*bias, "bias", {columns}) : nullptr;
                auto into = [&](auto* out) { Gemm(left, right, shift, out, adds).run(threads); };
                holds<float>(c) ? into(data<float>(c, "c", {rows, columns})) : into(data<T>(c, "c", {rows, columns}));
            } else {
                require(false, "a", "has the wrong dtype");
            }
        });
    });
}
#endif

void define_others(nb::module_& m) {
    define(m, "bias_gelu", +[](int threads, In x, In bias, In out) {
        on_rows(x, threads, [&](auto c) { bias_gelu(c, c.matrix(x, "x"), c.vector(bias, "bias"), c.matrix(out, "out")); });
    });
    define(m, "bias_gelu_backward", +[](int threads, In grad, In x, In bias, In bias_grad) {
        on_rows(x, threads, [&](auto c) {
            bias_gelu_backward(c, c.matrix(grad, "grad"), c.matrix(x, "x"), c.vector(bias, "bias"),
                               c.vector(bias_grad, "bias_grad"));
        });
    });
    define(m, "bias_geglu", +[](int threads, In x, In bias, In out) {
        on_rows(x, threads, [&](auto c) {
            bias_geglu(c, c.matrix(x, "x"), c.vector(bias, "bias"), c.half_matrix(out, "out"));
        });
    });
    define(m, "bias_geglu_backward", +[](int threads, In grad, In x, In bias, In bias_grad) {
        on_rows(x, threads, [&](auto c) {
            bias_geglu_backward(c, c.half_matrix(grad, "grad"), c.matrix(x, "x"), c.vector(bias, "bias"),
                                c.vector(bias_grad, "bias_grad"));
        });
    });
    define(m, "cross_entropy", +[](int threads, In logits, In bias, In targets, In scale, In losses, In bias_grad) {
        on_rows(logits, threads, [&](auto c) {
            const int64_t words = extent(bias, "bias", 0);
            require(words <= c.width, "bias", "is longer than a row of logits");
            cross_entropy(Rows{c.count, words, threads}, c.width, c.matrix(logits, "logits"),
                          data<float>(bias, "bias", {words}), indices(targets, "targets", c.count, words, NO_TARGET),
                          data<float>(scale, "scale", {c.count}), data<float>(losses, "losses", {c.count}),
                          data<float>(bias_grad, "bias_grad", {words}));
        });
    });
    define(m, "add_rows", +[](int threads, In x, In into) {
        const Checked<float> c(x, threads);
        add_rows(c, c.matrix(x, "x"), c.vector(into, "into"));
    });
}

void define_update(nb::module_& m) {
    using Numbers = std::tuple<double, double, double, double, double, double, double, double>;
    define(m, "update", +[](int threads, In masters, In grads, In means, In squares, std::optional<Array> copies,
                            In bounds, int64_t chunk, Numbers numbers, bool trusts) {
        const int64_t size = extent(masters, "masters", 0), matrices = extent(bounds, "bounds", 0) - 1;
        require(chunk > 0 && chunk % LANES == 0 && size % chunk == 0, "masters", "is not whole chunks");
        const int32_t* starts = indices(bounds, "bounds", matrices + 1, size / chunk + 1);
        require(std::is_sorted(starts, starts + matrices + 1), "bounds", "must rise");
        const auto flat = [=](In array, const char* name) { return data<float>(array, name, {size}); };
        const FlatState state{flat(masters, "masters"), flat(grads, "grads"), flat(means, "means"),
                              flat(squares, "squares"), copies ? data<bf16>(*copies, "copies", {size}) : nullptr,
                              chunk, size / chunk, starts, matrices};
        nb::gil_scoped_release released;
        update(state, std::make_from_tuple<Rule>(numbers), trusts, threads);
    });
    define(m, "sum_of_squares", +[](int threads, In x) {
        require(holds<float>(x), "x", "has the wrong dtype");
        nb::gil_scoped_release released;
        return sum_of_squares(static_cast<const float*>(x.data()), x.size(), threads);
    });
}

// Whether this CPU can run the module of that name. Only the portable module is safe to ask.
bool can_run([[maybe_unused]] const char* name) {
#if defined(__x86_64__)
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (!std::strcmp(name, "avx2")) return avx2;
    if (!std::strcmp(name, "avx512")) return avx512;
#if defined(HAVE_AVX512BF16)
    if (!std::strcmp(name, "avx512bf16")) return avx512 && __builtin_cpu_supports("avx512bf16");
#endif
#endif
    return !std::strcmp(name, "portable");
}

// OpenMP keeps the threads, asleep, for as long as the thread that calls this lives.
void start_threads(int threads) {
    [[maybe_unused]] volatile int anything;
#pragma omp parallel num_threads(threads)
#pragma omp master
    anything = 0;
}

bool is_amd() {
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

}  // namespace
}  // namespace paribus

#define NAMED_MODULE(name, variable) NB_MODULE(name, variable)  // expands the name before NB_MODULE pastes it

NAMED_MODULE(MODULE_NAME, m) {
    paribus::define_norms(m);
    paribus::define_residual_norm<false>(m, "residual_norm", "residual_norm_backward");
    paribus::define_residual_norm<true>(m, "stream_norm", "stream_norm_backward");
    paribus::define_rotary(m);
    paribus::define_embedding(m);
    paribus::define_attention(m);
    paribus::define_others(m);
    paribus::define_update(m);
#if defined(__AVX2__)
    paribus::define_gemm(m);
#endif
    m.attr("has_fp32_gemm") = paribus::HAS_GEMM<float>;
    m.attr("has_bf16_gemm") = paribus::HAS_GEMM<paribus::bf16>;
    m.def("can_run", paribus::can_run);
    m.def("start_threads", paribus::start_threads, nanobind::call_guard<nanobind::gil_scoped_release>());
    m.def("is_amd", paribus::is_amd);
}
