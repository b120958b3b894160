"""Attention whose cache grows by concatenation, and whose masks add a large negative number."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.attention import by_head, join_heads, scaled_scores, weighted_values
from refcomp.kernels.operators.matmul import matmul
from refcomp.kernels.operators.microsoft import contrib_operator, refuse_inputs
from refcomp.kernels.operators.microsoft.dynamic_quantization import matmul_integer_to_float
from refcomp.kernels.operators.microsoft.fusions import plus
from refcomp.kernels.operators.operands import check_rank, check_shape
from refcomp.kernels.operators.pointwise import wide
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reshaping import moved, squeeze, unsqueeze
from refcomp.kernels.operators.slicing import concat, pieces
from refcomp.kernels.operators.softmax import softmax
from refcomp.kernels.static import Size, as_size, is_certain, require, shape_of
from refcomp.te import Expr, Tensor

_FILTER = -10000.0
_MASKS = (
    "Padding adds mask_filter_value to a score. With unidirectional, a later key has no weight.",
)


def stretched(x: Tensor, shape: Sequence[Size], what: str) -> Callable[..., Expr]:
    """The elements of `x` at a `shape` that it broadcasts to, in whichever way each call needs."""
    check_rank(x, what, len(shape))
    pairs = list(zip(shape_of(x), shape, strict=True))
    fits = te.all(*(te.any(own == 1, own == full) for own, full in pairs))
    require(fits, f"{what} has the shape {x.shape}, which must broadcast to {tuple(shape)}")

    def subscript(index: Expr, own: Size, full: Size) -> Size:
        if is_certain(own == full):
            return index
        return 0 if is_certain(own == 1) else te.min(index, own - 1)

    return lambda *at: x(*(subscript(i, *pair) for i, pair in zip(at, pairs, strict=True)))


def _is_padding(mask: Tensor, batch: Size, queries: Size, keys: Size) -> Callable[..., Expr]:
    """A function of (sequence, query, key). A vector lists each end, and then maybe each start."""
    if mask.ndim == 2:
        entry = stretched(mask, (batch, keys), "the mask")
        return lambda b, i, j: entry(b, j) <= 0
    if mask.ndim != 1:
        entry = stretched(mask, (batch, queries, keys), "the mask")
        return lambda b, i, j: entry(b, i, j) <= 0
    (count,) = shape_of(mask)
    require(
        te.any(count == batch, count == 2 * batch),
        f"a mask that is a vector must have {batch} or {2 * batch} values, but has {count}",
    )
    if is_certain(count == batch):
        return lambda b, i, j: j >= mask[b]
    return lambda b, i, j: (j >= mask[b]) | (j < te.if_then_else(count > batch, mask[batch + b], 0))


def _extended(past: Tensor, new: Tensor) -> Tensor:
    """A cache stays narrow, unless its new rows are wider."""
    return concat(*((past, new) if past.dtype == new.dtype else map(widened, (past, new))), axis=2)


def _attend(
    projected: Sequence[Tensor],
    past: Sequence[Tensor | None],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    heads: int,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
) -> tuple[Tensor, ...]:
    """The result, all keys, all values, and the scores that softmax was given."""
    q, k, v = (by_head(x, heads, name) for x, name in zip(projected, "QKV", strict=True))
    past_key, past_value = past
    if (past_key is None) != (past_value is None):
        raise ExprError("give past_key and past_value together")
    if past_key and past_value:
        k, v = _extended(past_key, k), _extended(past_value, v)
    check_shape(v, "V, by head,", (*shape_of(k)[:3], shape_of(v)[3]))
    scores = scaled_scores(widened(q), k, scale or None)
    earlier = shape_of(past_key)[2] if past_key else 0
    batch, _, queries, keys = shape = shape_of(scores)
    is_padding = mask and _is_padding(mask, batch, queries, keys)
    added = bias and stretched(bias, shape, "attention_bias")

    def score(b: Expr, h: Expr, i: Expr, j: Expr) -> Expr:
        value = scores[b, h, i, j]
        if added:
            value += wide(added(b, h, i, j))
        if is_padding:
            value += te.if_then_else(is_padding(b, i, j), mask_filter_value, 0)
        return te.if_then_else(j > earlier + i, -math.inf, value) if unidirectional else value

    masked = te.compute(shape, score, "masked")
    return join_heads(moved(weighted_values(softmax(masked, [3]), v), 1, 2)), k, v, masked


def _unstacked(x: Tensor, axis: int, count: int) -> list[Tensor]:
    return [squeeze(part, [axis]) for part in pieces(x, axis, [1] * count)]


@contrib_operator("MultiHeadAttention", unspecified=(*_MASKS, "qk is the input of softmax."))
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    refuse_inputs(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is not None and value is not None:
        parts = [query, key, value]
    else:  # (batch, sequence, heads, 2 or 3, width) holds the rest
        parts, packed = ([], query) if key is None else ([query], key)
        check_rank(packed, "an input that packs several of Q, K and V", 5)
        parts += map(join_heads, _unstacked(packed, 3, 3 - len(parts)))
    if bias is not None:  # keys and values that come by head are from a cache, and have theirs
        widths = [shape_of(x)[-1] * (num_heads if x.ndim == 4 else 1) for x in parts]
        biased = zip(parts, pieces(bias, 0, widths), strict=True)
        parts = [x if x.ndim == 4 else plus(x, own) for x, own in biased]
    results = _attend(
        parts,
        (past_key, past_value),
        key_padding_mask,
        attention_bias,
        heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return tuple(narrowed(result, query.dtype) for result in results)


def _self_attention(
    joined: Tensor, widths: Sequence[Size], past: Tensor | None, *inputs: Any, **attributes: Any
) -> tuple[Tensor, ...]:
    """Of queries, keys and values that lie side by side. One tensor holds the whole cache."""
    check_rank(joined, "the projected input", 3)
    parts = pieces(joined, 2, widths or [as_size(shape_of(joined)[2] // 3)] * 3)
    y, k, v, _ = _attend(
        parts, _unstacked(past, 0, 2) if past else [None] * 2, *inputs, **attributes
    )
    if not is_certain(k.shape[3] == v.shape[3]):
        return (y,)
    return y, concat(unsqueeze(k, [0]), unsqueeze(v, [0]), axis=0)


@contrib_operator("Attention", unspecified=_MASKS)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    refuse_inputs(past_sequence_length=past_sequence_length)
    results = _self_attention(
        plus(matmul(widened(x), widened(weights)), bias),
        qkv_hidden_sizes,
        past,
        mask_index,
        attention_bias,
        heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return tuple(narrowed(result, x.dtype) for result in results)


@contrib_operator("QAttention", unspecified=_MASKS)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    results = _self_attention(
        matmul_integer_to_float(x, weights, x_scale, w_scale, x_zero_point, w_zero_point, bias),
        (),
        past,
        mask_index,
        None,
        heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return tuple(narrowed(result, bias.dtype) for result in results)
