// Writes `context` and `log_sums` for 128 queries, by a running softmax over tiles of keys.
#include "dropout.cuh"
#include "walk.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
attention_kernel(const Half* __restrict__ qkv, Half* context, float* log_sums, Call call) {
    const Sequence sequence(call);
    const int owned = (gridDim.x - 1 - blockIdx.x) * OWNED;  // the last queries see the most keys: start them first
    if (owned >= sequence.length) return;
    const Dropout<false> dropout(call, sequence, owned);
    const int query = owned + own_row();
    OwnRow q;
    sequence.load(q, {qkv, 0, 3}, query);

    Features total = {};
    float peak[2] = {-1e30f, -1e30f};  // finite, as a window can hide all of a query's first tile
    float denominator[2] = {};         // of the lane's own columns
    walk<false>(sequence, owned, {qkv, 1, 3}, {qkv, 2, 3}, [&](const Turn& turn) {
        const Tile &k = turn.a, &v = turn.b;
        Product scores[TILE / 8];
        float largest[2] = {-1e30f, -1e30f}, decay[2];
        EACH(n, TILE / 8) {
            turn.start(scores[n], n);
            add_scores(scores[n], q, k, n);
            EACH(i, 8) largest[row_of(i)] = fmaxf(largest[row_of(i)], scores[n][i]);
        }
        EACH(r, 2) {
            const float new_peak = fmaxf(peak[r], fmaxf(largest[r], from_partner(largest[r])) * TO_LOG2);
            decay[r] = exp2_fast(peak[r] - new_peak);
            denominator[r] *= decay[r], peak[r] = new_peak;
        }
        EACH(n, SIZE / 8) EACH(i, 8) total[n][i] *= decay[row_of(i)];
        EACH(n, TILE / 8) {
            Product weights;
            EACH(i, 8) {
                const float weight = exp2_fast(scores[n][i] * TO_LOG2 - peak[row_of(i)]);
                denominator[row_of(i)] += weight;
                weights[i] = dropout.keeps(turn.walked, n, i) ? weight : 0.0f;
            }
            add_weighted(total, weights, v, n);
        }
    });

    float factors[2], log_sum[2];
    EACH(r, 2) {
        denominator[r] += from_partner(denominator[r]);
        factors[r] = __fdividef(call.keep_scale, denominator[r]), log_sum[r] = peak[r] + __log2f(denominator[r]);
    }
    store(sequence, owned, {context}, total, factors);
    if (query < sequence.length) {
        log_sums[in_statistics(call, sequence.token(query))] = has_second_row() ? log_sum[1] : log_sum[0];
    }
}
