"""Sequence layers that hand a state from one call to the next."""

from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.attention import default_scale, join_heads, shared_head, split_heads
from refcomp.kernels.operators.convolution import conv
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.slicing import SlicePositions, concat, sliced
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, is_certain, presume, same_shape, shape_of
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import broadcast_element, elementwise


@operator("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    check_choice(activation, ("none", "silu", "swish"), "activation")
    check_rank(x, "the input", 3)
    check_rank(weight, "the weight", 3)
    (batch, channels, length), taps = shape_of(x), int(weight.shape[2])
    if min(taps, dilation) < 1:
        raise ExprError(f"the kernel and the dilation must be 1 or more: got {taps} and {dilation}")
    history = (taps - 1) * dilation
    check_shape(weight, "the weight", (channels, 1, taps))
    check_shape(past_state, "past_state", (batch, channels, history))
    whole = concat(past_state or filled((batch, channels, history), 0, x.dtype), x, axis=2)
    groups = int(channels)
    y = conv(widened(whole), weight, bias, dilations=[dilation], group=groups) if groups else x
    if activation != "none":
        y = elementwise(lambda z: z * te.sigmoid(z), y, name="silu")
    return narrowed(y, x.dtype), sliced(whole, {2: SlicePositions(length, history)})


def _states(
    keys: Tensor, values: Tensor, first: Tensor, decay: Tensor | None, beta: Tensor | None
) -> Tensor:
    """The state before any token and after each, as (tokens + 1, batch, heads, key, value)."""
    (_, length, fewer, width), heads = shape_of(keys), shape_of(values)[2]
    init: Tensor = te.compute((1, *first.shape), lambda _, *at: first(*at), "initial")
    if is_certain(length == 0):
        return init
    state = te.placeholder((length + 1, *first.shape), first.dtype, "state")

    def key(t: Expr, b: Expr, h: Expr, i: Expr) -> Expr:
        return keys[b, t - 1, shared_head(h, heads, fewer), i]

    def decayed(t: Expr, b: Expr, h: Expr, i: Expr, j: Expr) -> Expr:
        old = state[t - 1, b, h, i, j]
        return old if decay is None else old * broadcast_element(decay, (b, t - 1, h, i))

    k = te.reduce_axis((0, width), "k")
    recalled = te.compute(
        (*state.shape[:3], state.shape[4]),
        lambda t, b, h, j: te.sum(decayed(t, b, h, k, j) * key(t, b, h, k), axis=k),
        "recalled",
    )

    def update(t: Expr, b: Expr, h: Expr, i: Expr, j: Expr) -> Expr:
        written = values[b, t - 1, h, j]
        if beta is not None:
            written = broadcast_element(beta, (b, t - 1, h)) * (written - recalled[t, b, h, j])
        return decayed(t, b, h, i, j) + key(t, b, h, i) * written

    return te.scan(init, te.compute(state.shape, update, "next_state"), state, name="states")


def _check_rate(rate: Tensor | None, what: str, used: bool, shapes: list[tuple[Size, ...]]) -> None:
    if (rate is not None) != used:
        raise ExprError(f"this update_rule {'needs' if used else 'does not take'} {what}")
    if rate is not None and not any(presume(same_shape(shape_of(rate), one)) for one in shapes):
        raise ExprError(f"the shape of {what} is {rate.shape}, but must be one of {shapes}")


@operator("LinearAttention", since=27)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
) -> tuple[Tensor, ...]:
    """The recurrence token by token, so `chunk_size`, which is only a hint, has no use."""
    check_choice(update_rule, ("linear", "gated", "delta", "gated_delta"), "update_rule")
    if v_num_heads and q_num_heads != kv_num_heads:
        raise ExprError("with v_num_heads, q_num_heads and kv_num_heads must be equal")
    heads, output_heads = v_num_heads or kv_num_heads, v_num_heads or q_num_heads
    queries = split_heads(widened(query), q_num_heads, "the query")
    keys = split_heads(widened(key), kv_num_heads, "the key")
    values = split_heads(widened(value), heads, "the value")
    (batch, length, _, width), value_width = shape_of(queries), shape_of(values)[3]
    tokens, state_shape = (batch, length), (batch, heads, width, value_width)
    check_shape(key, "the key", (*tokens, kv_num_heads * width))
    check_shape(value, "the value", (*tokens, heads * value_width))
    check_shape(past_state, "past_state", state_shape)
    _check_rate(
        decay, "decay", "gated" in update_rule, [(*tokens, heads), (*tokens, heads * width)]
    )
    _check_rate(beta, "beta", "delta" in update_rule, [(*tokens, heads), (*tokens, 1)])
    if decay is not None:
        decay = elementwise(te.exp, split_heads(widened(decay), heads, "decay"), name="decay")
    first = past_state or filled(state_shape, 0, query.dtype)
    states = _states(keys, values, narrowed(first, queries.dtype), decay, beta)
    k = te.reduce_axis((0, width), "k")

    def read(b: Expr, t: Expr, h: Expr, j: Expr) -> Any:
        asked = queries[b, t, shared_head(h, output_heads, q_num_heads), k]
        return te.sum(asked * states[t + 1, b, shared_head(h, output_heads, heads), k, j], axis=k)

    output = te.compute((*tokens, output_heads, value_width), read, "linear_attention")
    output = join_heads(output * (scale or default_scale(width, output.dtype)))
    present = te.compute(state_shape, lambda *at: states(length, *at), "present_state")
    trajectory = te.compute(
        (*tokens, *state_shape[1:]), lambda b, t, *at: states(t + 1, b, *at), "trajectory"
    )
    return narrowed(output, query.dtype), *(narrowed(s, first.dtype) for s in (present, trajectory))
