import triton
import triton.language as tl

from paribus.kernels.triton.dropout import VARYING, keep_scores, open_stream
from paribus.kernels.triton.flash.sequence import find_sequence, load_tile, store_tile
from paribus.kernels.triton.flash.sight import past_whole, plan_walk, span, within
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import LOG2_E


@Launcher
@triton.jit(do_not_specialize=["cu_seqlens", "prefixes", "prefix", "window", "tokens", *VARYING])
def attention_kernel(
    qkv: tl.tensor,
    context: tl.tensor,
    log_sums: tl.tensor,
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
) -> None:
    """Writes `context` and `log_sums` for one tile of queries."""
    start, length, origin, step, prefix = find_sequence(cu_seqlens, prefixes, prefix)
    first_query = (tl.num_programs(0) - 1 - tl.program_id(0)) * QUERIES  # the last see the most keys: start them first
    if first_query >= length:
        return
    head = tl.program_id(1)
    qkv += start * (3 * WIDTH) + head * SIZE
    if DROPOUT:
        low, high = open_stream(site + head, tl.load(keys + start))

    rows, columns = tl.arange(0, QUERIES), tl.arange(0, KEYS)
    query = first_query + rows
    query_place = origin + step * query
    q = load_tile(qkv, query_place, query < length, 3 * WIDTH, SIZE, FEATURES)
    whole_begin, whole_end, cut_begin, cut_end = plan_walk(
        first_query, length, prefix, window, QUERIES, KEYS, False, WINDOW
    )
    first_seen, last_seen = span(query, length, prefix, window, False)

    peak = tl.full([QUERIES], -1e30, tl.float32)  # finite, as a window can hide all of a query's first tile
    denominator = tl.full([QUERIES], 0.0, tl.float32)
    total = tl.full([QUERIES, FEATURES], 0.0, tl.float32)
    for CUT in tl.static_range(2):
        for turn in range(cut_begin if CUT else whole_begin, cut_end if CUT else whole_end, KEYS):
            first_key = past_whole(turn, whole_begin, whole_end) if CUT and WINDOW else turn
            key = first_key + columns
            key_place = origin + step * key
            k_t = load_tile(qkv + WIDTH, key_place, key < length, 3 * WIDTH, SIZE, FEATURES, True)
            v = load_tile(qkv + 2 * WIDTH, key_place, key < length, 3 * WIDTH, SIZE, FEATURES)
            scores = tl.dot(q, k_t, input_precision="ieee")
            if CUT:
                scores = tl.where(
                    within(columns, first_seen - first_key, last_seen - first_key, False, WINDOW), scores, float("-inf")
                )

            new_peak = tl.maximum(peak, tl.max(scores, 1) * (scale * LOG2_E))
            weights = tl.exp2(scores * (scale * LOG2_E) - new_peak[:, None])
            decay = tl.exp2(peak - new_peak)
            denominator = denominator * decay + tl.sum(weights, 1)
            peak = new_peak
            if DROPOUT:
                kept = keep_scores(low, high, first_query, first_key, rows[:, None], columns[None, :], threshold)
                # Given a constant 0, the compiler would round first, and then unpack and pack each pair to select.
                weights = tl.where(kept, weights, 0.0 * scale)
            total = tl.dot(weights.to(v.dtype), v, total * decay[:, None], input_precision="ieee")

    total *= (keep_scale / denominator)[:, None]
    store_tile(context + start * WIDTH + head * SIZE, query_place, query < length, total, WIDTH, SIZE)
    tl.store(log_sums + head.to(tl.int64) * tokens + start + query_place, peak + tl.log2(denominator), query < length)
