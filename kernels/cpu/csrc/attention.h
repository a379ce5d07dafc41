// Variable-length attention, one sequence and head to a task, in tiles that stay in the first-level cache.
//
// Scores are held transposed, a key to a row and queries along the lanes. Every softmax statistic is then a vector
// over queries, and nothing is reduced across lanes. Tiles that the mask hides are never computed.
// Rows are numbered in reading order: the slices of a reversed sequence start at its end, and stride backwards.
#pragma once

#include <atomic>
#include <cmath>
#include <numeric>
#include <vector>

#include "dropout.h"
#include "lookahead.h"
#include "mask.h"
#include "slice.h"

namespace paribus {

template <class T>
struct Attention {
    const T* qkv;
    T* context;
    float* log_sum;
    int64_t tokens, sequences;
    int heads, size;
    const int32_t* cu_seqlens;
    const int64_t* keys;
    Mask mask;
    Dropout dropout;
    int threads;
};

template <class T>
class Head {
    using W = WordsFor<T>;
    static constexpr int TILE = 64, STRIP = 32, DEPTH = W::DEPTH;

   public:
    // Floats of scratch memory: five matrices as long as the sequence, and at most 12 of a tile's size.
    static int64_t scratch_size(int length, int size) {
        const int64_t width = padded_size(size);
        return 5 * round_up(length, TILE) * width + 12 * TILE * std::max<int64_t>(width, TILE);
    }

    Head(const Attention<T>& a, int64_t sequence, int head, float* scratch)
        : a(a),
          sequence(sequence),
          start(a.cu_seqlens[sequence]),
          length(a.cu_seqlens[sequence + 1] - start),
          head(head),
          size(padded_size(a.size)),
          padded_length(round_up(length, BLOCK_ROWS)),
          scale(1 / std::sqrt(float(a.size))),
          keep_scale(a.dropout.scale),
          sight(a.mask.of(sequence, length)),
          stream(a.dropout, a.keys[start], head),
          log_sum(a.log_sum + head * a.tokens + start),
          unused(scratch) {}

    void forward(const Head& next) {
        Lookahead ahead = next.inputs({});
        const Matrix k = by_feature(take(padded_length, size / DEPTH), slice(a.qkv, 1, 3), 0, padded_length);
        const Matrix v = by_token(take(padded_length / DEPTH, size), slice(a.qkv, 2, 3), 0, padded_length);
        const Matrix q = take(size / DEPTH, TILE), context = take(size, TILE), spare = take(TILE, size);
        const Matrix scores = take(TILE, TILE), kept = take(TILE / DEPTH, TILE);
        const float to_log2 = scale * LOG2_E;

        for (int query = 0; query < length; query += TILE) {
            const int queries = query_count(query);
            transpose(q, by_feature(spare, slice(a.qkv, 0, 3), query, queries), queries, size / DEPTH);
            std::fill(context[0], context[size], 0.0f);
            Floats top[TILE / LANES], total[TILE / LANES] = {};
            std::fill(top, top + TILE / LANES, splat(-1e30f));  // finite, as a window can hide all of a first tile

            each_key_tile(query, [&](int key, int keys, int first, int count) {
                score(scores, k, q.from(0, first), key, keys, query + first, count);
                for (int i = 0, at = first; i < count; i += LANES, at += LANES) {
                    const Floats shift = max(top[at / LANES], largest(scores.from(0, i), keys) * to_log2);
                    const Floats decay = exp2(top[at / LANES] - shift);
                    const ScoreDropout dropout(stream, query + at, key, keys);
                    const Lookahead::Column wanted = ahead.next(), also = ahead.next_if(length <= TILE);
                    Floats sum{};
                    for (int j = 0; j < keys; j += DEPTH) {
                        Floats p[DEPTH];
                        for (int d = 0; d < DEPTH; ++d) {
                            wanted.fetch(j + d), also.fetch(j + d);
                            sum += p[d] = exp2(load(scores[j + d] + i) * to_log2 - shift);
                            p[d] = dropout.drop(p[d], key + j + d);
                        }
                        store(kept[j / DEPTH] + i, W::zip(p));
                    }
                    top[at / LANES] = shift;
                    total[at / LANES] = total[at / LANES] * decay + sum;
                    if (key) rescale(context.from(0, at), decay);
                }
                multiply<W, ADD_TRANSPOSED>(context.from(0, first), v.from(key / DEPTH), kept, size, count, keys);
            });

            for (int i = 0; i < queries; i += LANES) rescale(context.from(0, i), keep_scale / total[i / LANES]);
            for (int i = 0; i < std::min(TILE, length - query); ++i) {
                log_sum[query + i] = top[i / LANES][i % LANES] + std::log2(total[i / LANES][i % LANES]);
            }
            transpose(spare, context, size, queries);
            slice(a.context, 0, 1).set(query, queries, spare, 1);
        }
    }

    // With P the softmax, M the dropout mask and c its scale: dV = c (M P).T dO,
    // dS = c P (M dO V.T - rowsum(dO O) / c), dQ = dS K and dK = dS.T Q. Queries beyond the sequence have dO = 0,
    // so they add nothing.
    // Adds dQ and dV to this sequence's row of bias_sums. The keys' bias has no gradient: a softmax ignores a shift.
    void backward(const Head& next, const T* context_grad, T* qkv_grad, float* bias_sums) {
        float *q_sums = bias_sums + (3 * sequence * a.heads + head) * a.size, *v_sums = q_sums + 2 * a.heads * a.size;
        Lookahead ahead = next.inputs({context_grad, a.context});
        const Slice<const T> q_slice = slice(a.qkv, 0, 3), k_slice = slice(a.qkv, 1, 3), grad = slice(context_grad, 0, 1);
        const Matrix k = by_feature(take(padded_length, size / DEPTH), k_slice, 0, padded_length);
        const Matrix k_tokens = DEPTH == 1 ? k : by_token(take(padded_length / DEPTH, size), k_slice, 0, padded_length);
        const Matrix v = by_feature(take(padded_length, size / DEPTH), slice(a.qkv, 2, 3), 0, padded_length);
        const Matrix k_grad = take(padded_length, size), v_grad = take(padded_length, size);
        const Matrix q = take(size / DEPTH, TILE), q_tokens = take(TILE / DEPTH, size), q_grad = take(size, TILE);
        const Matrix o_grad = take(size / DEPTH, TILE), o_grad_tokens = take(TILE / DEPTH, size);
        const Matrix scores = take(TILE, TILE), p_grad = take(TILE, TILE), spare = take(TILE, size);
        const Matrix kept = take(TILE, TILE / DEPTH), s_grad = take(TILE, TILE / DEPTH);
        const Matrix s_grad_keys = DEPTH == 1 ? s_grad : take(TILE / DEPTH, TILE);
        const float to_log2 = scale * LOG2_E;
        std::fill(k_grad[0], v_grad[padded_length], 0.0f);

        for (int query = 0; query < length; query += TILE) {
            const int queries = query_count(query);
            by_token(q_tokens, q_slice, query, queries);
            by_token(o_grad_tokens, grad, query, queries);
            transpose(q, DEPTH == 1 ? q_tokens : by_feature(spare, q_slice, query, queries), queries, size / DEPTH);
            transpose(o_grad, DEPTH == 1 ? o_grad_tokens : by_feature(spare, grad, query, queries), queries,
                      size / DEPTH);
            std::fill(q_grad[0], q_grad[size], 0.0f);
            float shifts[TILE] = {}, means[TILE] = {};
            for (int i = 0; i < std::min(TILE, length - query); ++i) {
                shifts[i] = log_sum[query + i];
                means[i] = dot(grad, slice<const T>(a.context, 0, 1), query + i) / keep_scale;
            }

            each_key_tile(query, [&](int key, int keys, int first, int count) {
                score(scores, k, q.from(0, first), key, keys, query + first, count);
                multiply<W, SET>(p_grad, v.from(key), o_grad.from(0, first), keys, count, size);
                for (int i = 0, at = first; i < count; i += LANES, at += LANES) {
                    const Floats shift = load(shifts + at), mean = load(means + at);
                    const ScoreDropout dropout(stream, query + at, key, keys);
                    const Lookahead::Column wanted = ahead.next(), also = ahead.next_if(length <= TILE);
                    for (int j = 0; j < keys; j += DEPTH) {
                        Floats g[DEPTH];
                        for (int d = 0; d < DEPTH; ++d) {
                            wanted.fetch(j + d), also.fetch(j + d);
                            const Floats p = exp2(load(scores[j + d] + i) * to_log2 - shift);
                            const Floats p_kept = dropout.drop(p, key + j + d);
                            g[d] = p_kept * load(p_grad[j + d] + i) - p * mean;
                            W::put(kept[j + d], i, p_kept);
                            W::put(s_grad[j + d], i, g[d]);
                        }
                        if (DEPTH > 1) store(s_grad_keys[j / DEPTH] + i, W::zip(g));
                    }
                }
                multiply<W, ADD>(v_grad.from(key), kept, o_grad_tokens.from(first / DEPTH), keys, size, count);
                multiply<W, ADD>(k_grad.from(key), s_grad, q_tokens.from(first / DEPTH), keys, size, count);
                multiply<W, ADD_TRANSPOSED>(q_grad.from(0, first), k_tokens.from(key / DEPTH), s_grad_keys, size,
                                            count, keys);
            });

            transpose(spare, q_grad, size, queries);
            slice(qkv_grad, 0, 3).set(query, queries, spare, scale * keep_scale);
            sum_rows(q_sums, spare, std::min(TILE, length - query), scale * keep_scale);
        }
        slice(qkv_grad, 1, 3).set(0, length, k_grad, scale * keep_scale);
        slice(qkv_grad, 2, 3).set(0, length, v_grad, keep_scale);
        sum_rows(v_sums, v_grad, length, keep_scale);
    }

   private:
    static int padded_size(int size) { return round_up(size, LANES * DEPTH); }
    int query_count(int query) const { return std::min<int>(TILE, round_up(length - query, LANES)); }

    Matrix take(int64_t rows, int64_t columns) { return {std::exchange(unused, unused + rows * columns), columns}; }

    // This head's share of the part-th of the `parts` matrices that lie side by side in `data`.
    template <class U>
    Slice<U> slice(U* data, int part, int parts) const {
        const int64_t hidden = a.heads * a.size, first = sight.is_reversed ? start + length - 1 : start;
        const int64_t stride = (sight.is_reversed ? -parts : parts) * hidden;
        return {data + (first * parts + part) * hidden + head * a.size, stride, length, a.size};
    }

    // Its queries, keys and values, and its share of other matrices.
    Lookahead inputs(std::initializer_list<const T*> others) const {
        Lookahead ahead(length, a.size * sizeof(T));
        for (int part = 0; part < 3; ++part) ahead.add(slice(a.qkv, part, 3));
        for (const T* other : others) ahead.add(slice(other, 0, 1));
        return ahead;
    }

    // Words that run along the features: the operand of a sum over features.
    Matrix by_feature(Matrix to, Slice<const T> from, int first, int rows) const {
        for (int row = 0; row < rows; ++row) {
            for (int i = 0; i < size; i += LANES) W::put(to[row], i, from.get(first + row, i));
        }
        return to;
    }

    // Words that run along the tokens: the operand of a sum over tokens.
    Matrix by_token(Matrix to, Slice<const T> from, int first, int rows) const {
        for (int row = 0; row < rows; row += DEPTH) {
            for (int i = 0; i < size; i += LANES) {
                Floats x[DEPTH];
                for (int d = 0; d < DEPTH; ++d) x[d] = from.get(first + row + d, i);
                store(to[row / DEPTH] + i, W::zip(x));
            }
        }
        return to;
    }

    // Runs body(key, keys, first, count) on each tile of keys that a tile of queries sees, with `count` of the queries
    // from their `first`: all of them, or where the mask cuts the tile a strip at a time, with only the keys it sees.
    template <class Body>
    INLINE void each_key_tile(int query, Body body) const {
        const int queries = query_count(query), last = std::min(query + TILE, length) - 1;
        for (int key = sight.first_key(query) / TILE * TILE; key <= sight.last_key(last); key += TILE) {
            const int end = std::min(key + TILE, length);
            const int strip = sight.first_key(last) <= key && sight.last_key(query) + 1 >= end ? TILE : STRIP;
            for (int first = 0; first < queries; first += strip) {
                const int count = std::min(strip, queries - first);
                const int from = std::max(key, sight.first_key(query + first) / BLOCK_ROWS * BLOCK_ROWS);
                const int to = round_up(std::min(end, sight.last_key(query + first + count - 1) + 1), BLOCK_ROWS);
                if (from < to) body(from, to - from, first, count);
            }
        }
    }

    // Unscaled scores, with -inf for keys that the mask hides or that lie beyond the sequence.
    void score(Matrix scores, Matrix k, Matrix q, int key, int keys, int query, int queries) const {
        multiply<W, SET>(scores, k.from(key), q, keys, queries, size);
        for (int i = 0; i < queries; i += LANES) {
            const Ints own = lanes() + (query + i);
            const Ints first = sight.first_key(own) - key, last = sight.last_key(own) - key;
            for (int j = 0; j < std::min(keys, first[LANES - 1]); ++j) {
                store(scores[j] + i, first > j ? splat(-INF) : load(scores[j] + i));
            }
            for (int j = std::max(0, last[0] + 1); j < keys; ++j) {
                store(scores[j] + i, last < j ? splat(-INF) : load(scores[j] + i));
            }
        }
    }

    static INLINE Floats largest(Matrix scores, int rows) {
        Floats top = splat(-INF);
        for (int j = 0; j < rows; j += 4) {
            top = max(top, max(max(load(scores[j]), load(scores[j + 1])), max(load(scores[j + 2]), load(scores[j + 3]))));
        }
        return top;
    }

    INLINE void rescale(Matrix context, Floats factors) const {
        for (int row = 0, rows = size; row < rows; ++row) store(context[row], load(context[row]) * factors);
    }

    void sum_rows(float* sums, Matrix from, int rows, float factor) const {
        each_vector(a.size, [&](int64_t i, auto n) {
            Floats sum{};
            for (int row = 0; row < rows; ++row) sum += load(from[row] + i);
            add(sums + i, sum * factor, n);
        });
    }

    float dot(Slice<const T> x, Slice<const T> y, int row) const {
        Floats sum{};
        for (int i = 0; i < size; i += LANES) sum += x.get(row, i) * y.get(row, i);
        return sum_lanes(sum);
    }

    const Attention<T>& a;
    const int64_t sequence, start;
    const int length, head, size, padded_length;
    const float scale, keep_scale;
    const Sight sight;
    const Stream stream;
    float* const log_sum;  // in reading order
    float* unused;
};

// Runs body(head, next) for every sequence and head, the longest sequences first so that the threads finish together.
template <class T, class Body>
void each_head(const Attention<T>& a, Body body) {
    auto length = [&](int64_t sequence) { return a.cu_seqlens[sequence + 1] - a.cu_seqlens[sequence]; };
    std::vector<int64_t> order(a.sequences);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t x, int64_t y) { return length(x) > length(y); });
    while (!length(order.back())) order.pop_back();

    const int64_t tasks = order.size() * a.heads, scratch_size = Head<T>::scratch_size(length(order[0]), a.size);
    const int workers = std::min<int64_t>(a.threads, tasks);
    Buffer scratch(workers * scratch_size);
    std::atomic<int64_t> next{workers};
#pragma omp parallel for num_threads(a.threads)
    for (int worker = 0; worker < workers; ++worker) {
        auto head = [&](int64_t task) {
            return Head<T>(a, order[task / a.heads], task % a.heads, scratch + worker * scratch_size);
        };
        for (int64_t task = worker, following; task < tasks; task = following) {
            // The last tasks are not claimed ahead, so that they go to whoever is free.
            const bool claims = next + workers <= tasks;
            following = claims ? next++ : task;
            body(head(task), head(std::min(following, tasks - 1)));
            if (!claims) following = next++;
        }
    }
}

}  // namespace paribus
