// For 128 keys, writes their and the values' parts of `qkv_grad`, and `bias_sums` for the values.
// Its scores are [keys, queries]. kernels/triton/flash/backward.py has the equations.
#include "dropout.cuh"
#include "walk.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
attention_key_value_grad_kernel(const Half* __restrict__ qkv, const Half* __restrict__ grad, const float* log_sums,
                                const float* deltas, Half* qkv_grad, float* bias_sums, Call call) {
    const Sequence sequence(call);
    const int owned = blockIdx.x * OWNED;  // the first keys are seen by the most queries
    if (owned >= sequence.length) return store_sums(bias_sums, 2, 0);
    const Dropout<true> dropout(call, sequence, owned);
    OwnRow k, v;
    sequence.load(k, {qkv, 1, 3}, owned + own_row());
    sequence.load(v, {qkv, 2, 3}, owned + own_row());
    auto statistics = [&](int token) {
        const int place = in_statistics(call, token);
        return float2{log_sums[place], deltas[place]};
    };

    Features k_grad = {}, v_grad = {};
    auto body = [&](const Turn& turn) {
        const Tile &q = turn.a, &out_grad = turn.b;
        EACH(n, TILE / 8) {
            Product scores, weights_grad = {}, kept_weights, scores_grad;
            turn.start(scores, n);
            add_scores(scores, k, q, n);
            add_scores(weights_grad, v, out_grad, n);
            EACH(i, 8) {
                const auto [log_sum, delta] = float2(q[column(n, i) + lane_column()].statistics);
                const float weight = exp2_fast(scores[i] * TO_LOG2 - log_sum);
                kept_weights[i] = dropout.keeps(turn.walked, n, i) ? weight : 0.0f;
                scores_grad[i] = kept_weights[i] * weights_grad[i] - weight * delta;
            }
            add_weighted(v_grad, kept_weights, out_grad, n);
            add_weighted(k_grad, scores_grad, q, n);
        }
    };
    walk<true>(sequence, owned, {qkv, 0, 3}, {grad}, body, statistics);

    const float factor = call.scale * call.keep_scale;
    store(sequence, owned, {qkv_grad, 1, 3}, k_grad, {factor, factor});
    store(sequence, owned, {qkv_grad, 2, 3}, v_grad, {call.keep_scale, call.keep_scale});
    store_sums(bias_sums, 2, sequence.length - owned);
}
