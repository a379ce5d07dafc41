import triton
import triton.language as tl

from paribus.kernels.triton.dropout import VARYING, keep, open_stream
from paribus.kernels.triton.flash.sequence import find_sequence, load_tile, store_tile, visible_keys
from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import LOG2_E


@Launcher
@triton.jit(do_not_specialize=["cu_seqlens", "tokens", "mask", *VARYING])
def attention_kernel(
    qkv: tl.tensor,
    context: tl.tensor,
    log_sums: tl.tensor,
    cu_seqlens: tl.tensor,
    tokens: tl.tensor,
    mask: tl.tensor,
    scale: tl.tensor,
    keys: tl.tensor,
    site: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    DROPOUT: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    FEATURES: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """Writes `context` and `log_sums` for one tile of queries."""
    start, length, origin, step, window_right = find_sequence(cu_seqlens, mask)
    first_query = (tl.num_programs(0) - 1 - tl.program_id(0)) * QUERIES  # the last see the most keys: start them first
    if first_query >= length:
        return
    head = tl.program_id(1)
    qkv += start * (3 * WIDTH) + head * SIZE
    if DROPOUT:
        low, high = open_stream(site + head, tl.load(keys + start))

    query = first_query + tl.arange(0, QUERIES)
    query_place = origin + step * query
    q = load_tile(qkv, query_place, query < length, 3 * WIDTH, SIZE, FEATURES)
    edge, end = visible_keys(first_query, length, window_right, QUERIES, KEYS)
    last_key = tl.minimum(query + window_right, length - 1)

    # Every query sees key 0, so the peak is finite from the first tile on.
    peak = tl.full([QUERIES], float("-inf"), tl.float32)
    denominator = tl.full([QUERIES], 0.0, tl.float32)
    total = tl.full([QUERIES, FEATURES], 0.0, tl.float32)
    for MASKED in tl.static_range(2):
        for first_key in range(edge if MASKED else 0, end if MASKED else edge, KEYS):
            key = first_key + tl.arange(0, KEYS)
            key_place = origin + step * key
            k_t = load_tile(qkv + WIDTH, key_place, key < length, 3 * WIDTH, SIZE, FEATURES, True)
            v = load_tile(qkv + 2 * WIDTH, key_place, key < length, 3 * WIDTH, SIZE, FEATURES)
            scores = tl.dot(q, k_t, input_precision="ieee")
            if MASKED:
                scores = tl.where(key[None, :] <= last_key[:, None], scores, float("-inf"))

            new_peak = tl.maximum(peak, tl.max(scores, 1) * (scale * LOG2_E))
            weights = tl.exp2(scores * (scale * LOG2_E) - new_peak[:, None])
            decay = tl.exp2(peak - new_peak)
            denominator = denominator * decay + tl.sum(weights, 1)
            peak = new_peak
            if DROPOUT:
                weights = tl.where(keep(low, high, query_place[:, None], key_place[None, :], threshold), weights, 0.0)
            total = tl.dot(weights.to(v.dtype), v, total * decay[:, None], input_precision="ieee")

    total *= (keep_scale / denominator)[:, None]
    store_tile(context + start * WIDTH + head * SIZE, query_place, query < length, total, WIDTH, SIZE)
    tl.store(log_sums + head.to(tl.int64) * tokens + start + query_place, peak + tl.log2(denominator), query < length)
