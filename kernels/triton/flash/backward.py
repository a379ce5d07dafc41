"""With P the softmax, M the dropout mask and c its scale:

    dV = c (M P)' dO        dS = c P (M dO V' - delta)        dQ = scale dS K        dK = scale dS' Q

where `delta` is the sum of `dO O / c` along each row. One kernel owns queries and one owns keys. Both compute dS, which
costs two more GEMMs than sharing it would, and spares the atomics that would make a run unrepeatable.

Each program also sums its tile of dQ or dV, for the bias. The keys' bias has no gradient, as a softmax ignores a shift.
"""

import triton
import triton.language as tl

from paribus.kernels.triton.dropout import VARYING, keep_scores, open_stream
from paribus.kernels.triton.flash.sequence import (
    find_sequence,
    load_both_ways,
    load_tile,
    store_and_sum,
    store_sums,
    store_tile,
)
from paribus.kernels.triton.flash.sight import past_whole, plan_walk, span, within
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import LOG2_E


@triton.jit
def _two_gemms(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, VOLTA: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`a @ b` and `c @ d`.

    For sm_70, Triton sends a GEMM's result through shared memory unless it goes on to start another GEMM's sum. So the
    first does, times 0. Both then stay in registers, and only what is made of them makes that trip, in 16 bits.
    """
    first = tl.dot(a, b, input_precision="ieee")
    return first, tl.dot(c, d, first * 0.0 if VOLTA else tl.full(first.shape, 0.0, tl.float32), input_precision="ieee")


@Launcher
@triton.jit(do_not_specialize=["cu_seqlens", "prefixes", "prefix", "window", "tokens", *VARYING])
def attention_query_grad_kernel(
    qkv: tl.tensor,
    context: tl.tensor,
    grad: tl.tensor,
    log_sums: tl.tensor,
    deltas: tl.tensor,
    qkv_grad: tl.tensor,
    bias_sums: tl.tensor,
    cu_seqlens: tl.tensor,
    prefixes: tl.tensor,
    prefix: tl.tensor,
    window: tl.tensor,
    tokens: tl.tensor,
    scale: tl.tensor,
    keys: tl.tensor,
    site: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    DROPOUT: tl.constexpr,
    WINDOW: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    FEATURES: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    VOLTA: tl.constexpr,
) -> None:
    """For one tile of queries, writes `deltas`, their part of `qkv_grad`, and `bias_sums` for queries and keys."""
    start, length, origin, step, prefix = find_sequence(cu_seqlens, prefixes, prefix)
    first_query = (tl.num_programs(0) - 1 - tl.program_id(0)) * QUERIES
    store_sums(bias_sums, 1, tl.full([FEATURES], 0.0, tl.float32), WIDTH, SIZE)
    if first_query >= length:
        store_sums(bias_sums, 0, tl.full([FEATURES], 0.0, tl.float32), WIDTH, SIZE)
        return
    head = tl.program_id(1)
    in_qkv, in_context = start * (3 * WIDTH) + head * SIZE, start * WIDTH + head * SIZE
    qkv += in_qkv
    if DROPOUT:
        low, high = open_stream(site + head, tl.load(keys + start))

    rows, columns = tl.arange(0, QUERIES), tl.arange(0, KEYS)
    query = first_query + rows
    query_place = origin + step * query
    in_statistics = head.to(tl.int64) * tokens + start + query_place
    q = load_tile(qkv, query_place, query < length, 3 * WIDTH, SIZE, FEATURES)
    out = load_tile(context + in_context, query_place, query < length, WIDTH, SIZE, FEATURES)
    out_grad = load_tile(grad + in_context, query_place, query < length, WIDTH, SIZE, FEATURES)
    log_sum = tl.load(log_sums + in_statistics, query < length, other=0.0)
    tl.store(
        deltas + in_statistics, tl.sum(out.to(tl.float32) * out_grad.to(tl.float32), 1) / keep_scale, query < length
    )
    tl.debug_barrier()
    # Read back. Taken from the sum, it would give the loop a wider layout, with each exponential in two threads.
    delta = tl.load(deltas + in_statistics, query < length, other=0.0)
    whole_begin, whole_end, cut_begin, cut_end = plan_walk(
        first_query, length, prefix, window, QUERIES, KEYS, False, WINDOW
    )
    first_seen, last_seen = span(query, length, prefix, window, False)

    q_grad = tl.full([QUERIES, FEATURES], 0.0, tl.float32)
    for CUT in tl.static_range(2):
        for turn in range(cut_begin if CUT else whole_begin, cut_end if CUT else whole_end, KEYS):
            first_key = past_whole(turn, whole_begin, whole_end) if CUT and WINDOW else turn
            key = first_key + columns
            key_place = origin + step * key
            k, k_t = load_both_ways(qkv + WIDTH, key_place, key < length, 3 * WIDTH, SIZE, FEATURES, VOLTA)
            v_t = load_tile(qkv + 2 * WIDTH, key_place, key < length, 3 * WIDTH, SIZE, FEATURES, True)
            scores, weights_grad = _two_gemms(q, k_t, out_grad, v_t, VOLTA)
            weights = tl.exp2(scores * (scale * LOG2_E) - log_sum[:, None])
            if CUT:
                weights = tl.where(
                    within(columns, first_seen - first_key, last_seen - first_key, False, WINDOW), weights, 0.0
                )
            if DROPOUT:
                kept = keep_scores(low, high, first_query, first_key, rows[:, None], columns[None, :], threshold)
                weights_grad = tl.where(kept, weights_grad, 0.0)
            scores_grad = weights * (weights_grad - delta[:, None])
            q_grad = tl.dot(scores_grad.to(k.dtype), k, q_grad, input_precision="ieee")

    q_grad *= scale * keep_scale
    total = store_and_sum(qkv_grad + in_qkv, query_place, query < length, q_grad, 3 * WIDTH, SIZE)
    store_sums(bias_sums, 0, total, WIDTH, SIZE)


@Launcher
@triton.jit(do_not_specialize=["cu_seqlens", "prefixes", "prefix", "window", "tokens", *VARYING])
def attention_key_value_grad_kernel(
    qkv: tl.tensor,
    grad: tl.tensor,
    log_sums: tl.tensor,
    deltas: tl.tensor,
    qkv_grad: tl.tensor,
    bias_sums: tl.tensor,
    cu_seqlens: tl.tensor,
    prefixes: tl.tensor,
    prefix: tl.tensor,
    window: tl.tensor,
    tokens: tl.tensor,
    scale: tl.tensor,
    keys: tl.tensor,
    site: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    DROPOUT: tl.constexpr,
    WINDOW: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    FEATURES: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    VOLTA: tl.constexpr,
) -> None:
    """For one tile of keys, writes their and the values' parts of `qkv_grad`, and `bias_sums` for the values.

    Its scores are `[keys, queries]`. Keys beyond the sequence need no mask, as their rows are left out at the end.
    """
    start, length, origin, step, prefix = find_sequence(cu_seqlens, prefixes, prefix)
    first_key = tl.program_id(0) * KEYS  # the first are seen by the most queries
    if first_key >= length:
        store_sums(bias_sums, 2, tl.full([FEATURES], 0.0, tl.float32), WIDTH, SIZE)
        return
    head = tl.program_id(1)
    in_qkv, in_context = start * (3 * WIDTH) + head * SIZE, start * WIDTH + head * SIZE
    qkv += in_qkv
    grad += in_context
    in_statistics = head.to(tl.int64) * tokens + start
    if DROPOUT:
        low, high = open_stream(site + head, tl.load(keys + start))

    rows, columns = tl.arange(0, KEYS), tl.arange(0, QUERIES)
    key = first_key + rows
    key_place = origin + step * key
    k = load_tile(qkv + WIDTH, key_place, key < length, 3 * WIDTH, SIZE, FEATURES)
    v = load_tile(qkv + 2 * WIDTH, key_place, key < length, 3 * WIDTH, SIZE, FEATURES)
    whole_begin, whole_end, cut_begin, cut_end = plan_walk(
        first_key, length, prefix, window, KEYS, QUERIES, True, WINDOW
    )
    first_seeing, last_seeing = span(key, length, prefix, window, True)

    k_grad = tl.full([KEYS, FEATURES], 0.0, tl.float32)
    v_grad = tl.full([KEYS, FEATURES], 0.0, tl.float32)
    for CUT in tl.static_range(2):
        for turn in range(cut_begin if CUT else whole_begin, cut_end if CUT else whole_end, QUERIES):
            first_query = past_whole(turn, whole_begin, whole_end) if CUT and WINDOW else turn
            query = first_query + columns
            query_place, exists = origin + step * query, query < length
            q, q_t = load_both_ways(qkv, query_place, exists, 3 * WIDTH, SIZE, FEATURES, VOLTA)
            out_grad, out_grad_t = load_both_ways(grad, query_place, exists, WIDTH, SIZE, FEATURES, VOLTA)
            log_sum = tl.load(log_sums + in_statistics + query_place, exists, other=0.0)
            delta = tl.load(deltas + in_statistics + query_place, exists, other=0.0)

            scores, weights_grad = _two_gemms(k, q_t, v, out_grad_t, VOLTA)
            weights = tl.exp2(scores * (scale * LOG2_E) - log_sum[None, :])
            if CUT:
                weights = tl.where(
                    within(columns, first_seeing - first_query, last_seeing - first_query, True, WINDOW), weights, 0.0
                )
            kept_weights = weights
            if DROPOUT:
                kept = keep_scores(low, high, first_query, first_key, columns[None, :], rows[:, None], threshold)
                kept_weights = tl.where(kept, weights, 0.0)
            # P (M dP - delta), arranged so that the mask is applied once.
            scores_grad = kept_weights * weights_grad - weights * delta[None, :]
            v_grad = tl.dot(kept_weights.to(q.dtype), out_grad, v_grad, input_precision="ieee")
            k_grad = tl.dot(scores_grad.to(q.dtype), q, k_grad, input_precision="ieee")

    store_tile(qkv_grad + in_qkv + WIDTH, key_place, key < length, k_grad * (scale * keep_scale), 3 * WIDTH, SIZE)
    v_grad *= keep_scale
    total = store_and_sum(qkv_grad + in_qkv + 2 * WIDTH, key_place, key < length, v_grad, 3 * WIDTH, SIZE)
    store_sums(bias_sums, 2, total, WIDTH, SIZE)
