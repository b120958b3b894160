"""GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache."""

import math

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.attention import (
    by_head,
    join_heads,
    scaled_scores,
    weighted_values,
)
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.microsoft import contrib_operator, refuse_inputs
from refcomp.kernels.operators.microsoft.attention import stretched
from refcomp.kernels.operators.microsoft.caches import CacheStep
from refcomp.kernels.operators.microsoft.rotation import rotary_embedding_by_position
from refcomp.kernels.operators.normalization import rms_normalization
from refcomp.kernels.operators.operands import check_rank, check_shape, one_size
from refcomp.kernels.operators.pointwise import wide
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reshaping import moved, reshaped
from refcomp.kernels.operators.slicing import SlicePositions, concat, pieces, sliced
from refcomp.kernels.operators.softmax import softmax
from refcomp.kernels.static import shape_of
from refcomp.te import Expr, Tensor


def _softmax_with_sink(scores: Tensor, sinks: Tensor) -> Tensor:
    """Each head has one more score, whose share goes to no value."""
    check_shape(sinks, "head_sink", shape_of(scores)[1:2])
    column = te.compute((*scores.shape[:3], 1), lambda b, h, i, _: wide(sinks[h]), "sink")
    return sliced(
        softmax(concat(scores, column, axis=3), [3]), {3: SlicePositions(0, shape_of(scores)[3])}
    )


@contrib_operator(
    "GroupQueryAttention",
    unspecified=(
        "Padding after a sequence's tokens sees only those tokens, and gives 0 if its window has "
        "none. The cache takes the padding in too, and its later rows are 0.",
        "A window includes the query's own position.",
    ),
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 9.999999974752427e-07,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    refuse_inputs(k_scale=k_scale, v_scale=v_scale)
    check_rank(query, "the query", 3)
    if key is None or value is None:
        heads = num_heads, kv_num_heads, kv_num_heads
        q, k, v = pieces(by_head(query, sum(heads), "the packed query"), 1, heads)
    else:
        q = by_head(query, num_heads, "the query")
        k, v = by_head(key, kv_num_heads, "the key"), by_head(value, kv_num_heads, "the value")
    if q_norm_weight:
        q = rms_normalization(q, q_norm_weight, epsilon=qk_norm_epsilon)
    if k_norm_weight:
        k = rms_normalization(k, k_norm_weight, epsilon=qk_norm_epsilon)
    (batch, _, length, _), total = shape_of(q), one_size(total_sequence_length, "the total length")
    last = reshaped(seqlens_k, (batch,))
    check_shape(query_seqlens, "query_seqlens", (batch,))

    def starts_of(new: Tensor) -> Tensor:
        def start(b: Expr) -> Expr:
            count = query_seqlens[b] if query_seqlens else te.cast(new.shape[2], last.dtype)
            return te.max(last[b] + 1 - count, 0)

        return te.compute((batch,), start, "start")

    starts = starts_of(q)

    def position(b: Expr, t: Expr) -> Expr:
        if position_ids is None:
            return starts[b].astype("int64") + t
        return te.if_then_else(total == length, position_ids[0, 0] + t, position_ids[b, t])

    def rotated(x: Tensor) -> Tensor:
        if cos_cache is None or sin_cache is None:
            raise ExprError("do_rotary needs cos_cache and sin_cache")
        positions = te.compute((batch, x.shape[2]), position, "positions")
        return rotary_embedding_by_position(
            x, positions, cos_cache, sin_cache, interleaved=rotary_interleaved
        )

    q, k = (rotated(q), rotated(k)) if do_rotary else (q, k)
    capacity = shape_of(past_key)[2] if past_key else 0
    window = local_window_size if sliding_window_cache else None
    step = CacheStep(capacity, window, starts_of(k), last, total)
    keys, values = step.extended(past_key, k), step.extended(past_value, v)
    scores = scaled_scores(widened(q), keys, scale or None)
    if attention_bias is not None:
        covered = shape_of(attention_bias)[-1]
        added = stretched(attention_bias, (batch, num_heads, length, covered), "attention_bias")

    def score(b: Expr, h: Expr, i: Expr, row: Expr) -> Expr:
        own, j, found = starts[b] + i, step.position(b, row), scores[b, h, i, row]
        found = softcap * te.tanh(found / softcap) if softcap else found
        if attention_bias is not None:
            found += te.if_then_else(j < covered, wide(added(b, h, i, j)), 0)
        visible = j <= (te.min(own, last[b]) if causal else last[b])
        if local_window_size > 0:
            visible &= j > own - local_window_size
        return te.if_then_else(visible, found, -math.inf)

    masked = te.compute(scores.shape, score, "masked")
    sinks = head_sink or (filled((num_heads,), 0, "float32") if smooth_softmax == 1 else None)
    shares = _softmax_with_sink(masked, sinks) if sinks else softmax(masked, [3])
    y = mixed = join_heads(moved(weighted_values(shares, values), 1, 2))
    if local_window_size > 0:

        def unless_blind(b: Expr, i: Expr, d: Expr) -> Expr:
            return te.if_then_else(starts[b] + i - local_window_size < last[b], mixed[b, i, d], 0)

        y = te.compute(mixed.shape, unless_blind, "attended")
    return narrowed(y, query.dtype), step.present(keys), step.present(values)
