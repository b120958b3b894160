"""Scaled dot-product attention, and the rotary embedding of its queries and keys.

Both work on (batch, heads, sequence, width), and accept the heads packed into the last axis.
"""

import math
from collections.abc import Callable
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.alignment import broadcasts_to
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape, element_type
from refcomp.kernels.operators.pointwise import wide
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reductions import reduce_max
from refcomp.kernels.operators.reshaping import expand, moved, reshaped
from refcomp.kernels.operators.slicing import concat
from refcomp.kernels.operators.softmax import softmax
from refcomp.kernels.registry import operator
from refcomp.kernels.static import (
    Size,
    as_size,
    is_certain,
    presume,
    quotient,
    require,
    shape_of,
    unwrapped,
)
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import broadcast_element, elementwise


def split_heads(x: Tensor, heads: int | None, what: str) -> Tensor:
    """(batch, sequence, heads * width) as (batch, sequence, heads, width)."""
    check_rank(x, what, 3)
    batch, length, packed = shape_of(x)
    require(
        heads is not None and heads > 0 and packed % heads == 0,
        f"{what} needs a number of heads that divides {packed}, but got {heads}",
    )
    return reshaped(x, (batch, length, heads, packed // heads))


def join_heads(x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    batch, length, heads, width = shape_of(x)
    return reshaped(x, (batch, length, heads * width))


def shared_head(head: Expr, heads: Size, fewer: Size) -> Expr:
    """Which of `fewer` heads serves this one. Neighbours share."""
    require(
        not is_certain(fewer == 0) and heads == quotient(heads, fewer) * fewer,
        f"{heads} heads cannot share {fewer}: one must be a multiple of the other",
    )
    return head if is_certain(heads == fewer) else head // quotient(heads, fewer)


def default_scale(width: Size, dtype: str) -> Any:
    """What keeps the variance of a dot product of this width at that of its terms."""
    if isinstance(width, int):
        return 1 / math.sqrt(width or 1)
    return te.rsqrt(te.max(width, 1).astype("float64")).astype(dtype)


def by_head(x: Tensor, heads: int | None, what: str) -> Tensor:
    if x.ndim != 4:
        return moved(split_heads(x, heads, what), 2, 1)
    if heads:
        fits = heads == shape_of(x)[1]
        require(fits, f"{what} has the shape {x.shape}, which does not have {heads} heads")
    return x


def scaled_scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    """Narrow keys are widened as they are read, as the values are, so a cache is never copied."""
    batch, heads, queries, width = shape_of(q)
    _, fewer, keys, _ = shape_of(k)
    check_shape(k, "K, by head,", (batch, fewer, keys, width))
    d = te.reduce_axis((0, width), "d")

    def element(b: Expr, h: Expr, i: Expr, j: Expr) -> Any:
        return te.sum(q[b, h, i, d] * wide(k[b, shared_head(h, heads, fewer), j, d]), axis=d)

    products: Tensor = te.compute((batch, heads, queries, keys), element, "query_key")
    return products * (default_scale(width, products.dtype) if scale is None else scale)


def _bias(scores: Tensor, mask: Tensor | None, visible: Callable[..., list[Expr]]) -> Tensor:
    """What is added to the scores: `mask`, and minus infinity where a key is not `visible`.

    As in the standard's function body, a hidden key's score of NaN or infinity then gives NaN.
    """
    batch, heads, queries, keys = scores.shape
    covered = shape_of(scores)[3]
    if mask is not None and mask.ndim:
        covered = shape_of(mask)[-1]
        unfit = f"the mask {mask} does not broadcast to the scores' {scores.shape}"
        pairs = zip(shape_of(mask)[-2::-1], shape_of(scores)[-2::-1], strict=False)
        require(mask.ndim <= 4 and all(broadcasts_to(*pair) for pair in pairs), unfit)
        require(covered <= keys, unfit)
    zero = te.const(0, scores.dtype)

    def element(b: Expr, h: Expr, i: Expr, j: Expr) -> Expr:
        value = te.if_then_else(te.all(*visible(b, i, j)), zero, -math.inf)
        if mask is None:
            return value
        entry = broadcast_element(mask, (b, h, i, j))
        if mask.dtype == "bool":
            value = te.if_then_else(entry, value, -math.inf)
        else:
            value += entry.astype(scores.dtype)
        return (
            value
            if is_certain(covered == keys)
            else te.if_then_else(unwrapped(j < covered), value, -math.inf)
        )

    has_heads = mask is not None and mask.ndim > 2
    return te.compute((batch, heads if has_heads else 1, queries, keys), element, "bias")


def _probabilities(scores: Tensor, bias: Tensor | None) -> Tensor:
    """Softmax over the keys, except that a query whose bias hides every key gives zeros."""
    shares = softmax(scores, [3])
    if bias is None:
        return shares
    return elementwise(
        lambda share, most: te.if_then_else(most == -math.inf, 0, share),
        shares,
        reduce_max(bias, [3], True),
        name="probabilities",
    )


def weighted_values(probabilities: Tensor, v: Tensor) -> Tensor:
    batch, heads, queries, keys = shape_of(probabilities)
    _, fewer, _, width = shape_of(v)
    j = te.reduce_axis((0, keys), "j")

    def element(b: Expr, h: Expr, i: Expr, d: Expr) -> Any:
        value = v[b, shared_head(h, heads, fewer), j, d].astype(probabilities.dtype)
        return te.sum(probabilities[b, h, i, j] * value, axis=j)

    return te.compute((batch, heads, queries, width), element, "attention")


_UNSPECIFIED = (
    "Narrow floats are computed in float32, and rounded only as softmax_precision asks.",
    "A mask whose last axis is 1 is broadcast in opset 23, and padded from opset 24 on.",
)


@operator("Attention", since=24, unspecified=_UNSPECIFIED)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Tensor, ...]:
    check_choice(qk_matmul_output_mode, range(4), "qk_matmul_output_mode")
    if min(left_window_size, right_window_size) < -1:
        raise ExprError("a window's size must be 0 or more, or -1 for no limit")
    queries = by_head(q, q_num_heads, "Q")
    keys, values = by_head(k, kv_num_heads, "K"), by_head(v, kv_num_heads, "V")
    (batch, _, length, _), fresh = shape_of(queries), shape_of(keys)[2]
    if past_key is not None and past_value is not None and nonpad_kv_seqlen is None:
        keys, values = concat(past_key, keys, axis=2), concat(past_value, values, axis=2)
    elif past_key is not None or past_value is not None:
        raise ExprError("give past_key and past_value together, and without nonpad_kv_seqlen")
    check_shape(values, "V, by head,", (*shape_of(keys)[:3], shape_of(values)[3]))
    check_shape(nonpad_kv_seqlen, "nonpad_kv_seqlen", (batch,))

    def visible(b: Expr, i: Expr, j: Expr) -> list[Expr]:
        conditions, position = [], i + (shape_of(keys)[2] - fresh)
        if nonpad_kv_seqlen is not None:
            conditions, position = [j < nonpad_kv_seqlen[b]], i + nonpad_kv_seqlen[b] - length
        limits = (
            (position - j, left_window_size),
            (j - position, 0 if is_causal else right_window_size),
        )
        return conditions + [distance <= limit for distance, limit in limits if limit >= 0]

    capped = scores = scaled_scores(widened(queries), keys, scale)
    if softcap:
        capped = elementwise(lambda s: softcap * te.tanh(s / softcap), scores, name="softcap")
    plain = attn_mask is None and not visible(*[te.const(0)] * 3)
    bias = None if plain else _bias(capped, attn_mask, visible)
    masked = capped if bias is None else elementwise(te.add, capped, bias, name="masked")
    precision = element_type(softmax_precision) if softmax_precision else scores.dtype
    if not dtypes.is_float(precision):
        raise ExprError(f"softmax_precision must name a float, but names {precision}")
    probabilities = narrowed(_probabilities(widened(narrowed(masked, precision)), bias), precision)
    y = weighted_values(narrowed(probabilities, scores.dtype), values)
    y = narrowed(y if q.ndim == 4 else join_heads(moved(y, 1, 2)), q.dtype)
    shown = (scores, capped, masked, probabilities)[qk_matmul_output_mode]
    return y, keys, values, narrowed(shown, q.dtype)


@operator("Attention", since=23, unspecified=_UNSPECIFIED)
def attention_23(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Tensor, ...]:
    if attn_mask is not None and attn_mask.ndim:
        keys = sum(shape_of(by_head(x, kv_num_heads, "K"))[2] for x in (k, past_key) if x)
        covered = shape_of(attn_mask)[-1]
        if is_certain(covered == 1) or (not presume(covered == keys) and covered == 1):
            attn_mask = expand(attn_mask, [keys])
    return attention(
        q,
        k,
        v,
        attn_mask,
        past_key,
        past_value,
        is_causal=is_causal,
        kv_num_heads=kv_num_heads,
        q_num_heads=q_num_heads,
        qk_matmul_output_mode=qk_matmul_output_mode,
        scale=scale,
        softcap=softcap,
        softmax_precision=softmax_precision,
    )


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    source = widened(by_head(x, num_heads if x.ndim == 3 else None, "the input"))
    batch, _, length, width = shape_of(source)
    turned = rotary_embedding_dim or width
    require(
        te.all(turned % 2 == 0, turned >= 0, turned <= width),
        f"the width to rotate must be even and at most {width}, but is {turned}",
    )
    half = as_size(turned // 2)
    if position_ids is None:
        check_rank(cos_cache, "without position_ids, cos_cache", 3)
    else:
        check_rank(cos_cache, "with position_ids, cos_cache", 2)
    tokens = shape_of(cos_cache)[:2] if position_ids is None else shape_of(position_ids)
    if len(tokens) != 2 or not all(map(broadcasts_to, tokens, (batch, length))):
        raise ExprError(f"the input has {(batch, length)} tokens, but the positions are {tokens}")
    for cache in (cos_cache, sin_cache):
        check_shape(cache, "each cache", (*shape_of(cos_cache)[:-1], half))

    def angle(cache: Tensor, b: Expr, t: Expr, pair: Expr) -> Expr:
        if position_ids is None:
            return broadcast_element(cache, (b, t, pair))
        return cache[broadcast_element(position_ids, (b, t)), pair]

    def element(b: Expr, h: Expr, t: Expr, d: Expr) -> Expr:
        pair, is_first, gap = (d // 2, d % 2 == 0, 1) if interleaved else (d % half, d < half, half)
        own = source[b, h, t, d]
        other = te.if_then_else(
            unwrapped(is_first), -source[b, h, t, d + gap], source[b, h, t, d - gap]
        )
        rotated = angle(cos_cache, b, t, pair) * own + angle(sin_cache, b, t, pair) * other
        return rotated if is_certain(turned == width) else te.if_then_else(d < turned, rotated, own)

    y = te.compute(source.shape, element, "rotary")
    return narrowed(y if x.ndim == 4 else join_heads(moved(y, 1, 2)), x.dtype)
