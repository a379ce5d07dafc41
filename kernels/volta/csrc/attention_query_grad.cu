// For 128 queries, writes `deltas`, their part of `qkv_grad`, and `bias_sums` for queries and keys.
// kernels/triton/flash/backward.py has the equations.
#include "dropout.cuh"
#include "walk.cuh"

DEVICE float dot(const OwnRow& x, const OwnRow& y) {
    float total = 0;
    EACH(chunk, CHUNKS) {
        const unsigned a[] = {x[chunk].x, x[chunk].y, x[chunk].z, x[chunk].w};
        const unsigned b[] = {y[chunk].x, y[chunk].y, y[chunk].z, y[chunk].w};
        EACH(i, 8) total += widen(a[i / 2] >> i % 2 * 16) * widen(b[i / 2] >> i % 2 * 16);
    }
    return total;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
attention_query_grad_kernel(const Half* __restrict__ qkv, const Half* __restrict__ context,
                            const Half* __restrict__ grad, const float* log_sums, float* deltas, Half* qkv_grad,
                            float* bias_sums, Call call) {
    const Sequence sequence(call);
    const int owned = (gridDim.x - 1 - blockIdx.x) * OWNED;
    store_sums(bias_sums, 1, 0);
    if (owned >= sequence.length) return store_sums(bias_sums, 0, 0);
    const Dropout<false> dropout(call, sequence, owned);
    const int query = owned + own_row();
    OwnRow q, out, out_grad;
    sequence.load(q, {qkv, 0, 3}, query);
    sequence.load(out, {context}, query);
    sequence.load(out_grad, {grad}, query);

    const int place = in_statistics(call, sequence.token(query));
    const float own_delta = __fdividef(dot(out, out_grad), call.keep_scale);
    if (query < sequence.length) deltas[place] = own_delta;
    float log_sum[2], delta[2];
    to_both_rows(log_sum, query < sequence.length ? log_sums[place] : 0.0f);
    to_both_rows(delta, own_delta);

    Features q_grad = {};
    walk<false>(sequence, owned, {qkv, 1, 3}, {qkv, 2, 3}, [&](const Turn& turn) {
        const Tile &k = turn.a, &v = turn.b;
        EACH(n, TILE / 8) {
            Product scores, weights_grad = {}, scores_grad;
            turn.start(scores, n);
            add_scores(scores, q, k, n);
            add_scores(weights_grad, out_grad, v, n);
            EACH(i, 8) {
                const float weight = exp2_fast(scores[i] * TO_LOG2 - log_sum[row_of(i)]);
                const float kept_grad = dropout.keeps(turn.walked, n, i) ? weights_grad[i] : 0.0f;
                scores_grad[i] = weight * (kept_grad - delta[row_of(i)]);
            }
            add_weighted(q_grad, scores_grad, k, n);
        }
    });

    const float factor = call.scale * call.keep_scale;
    store(sequence, owned, {qkv_grad, 0, 3}, q_grad, {factor, factor});
    store_sums(bias_sums, 0, sequence.length - owned);
}
