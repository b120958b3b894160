"""Nodes over a sequence of steps: the recurrent layers, attention and rotary embeddings."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.values import (
    FLAG,
    arrays,
    is_real,
    one_in,
    optional_attributes,
    real_sizes,
    sizes,
)

_DIRECTIONS = st.sampled_from(("forward", "reverse", "bidirectional"))
_ACTIVATIONS = st.sampled_from(("Tanh", "Sigmoid", "Relu"))


def _generate_recurrent(name: str, gates: int, activations: int, states: int) -> None:
    @generates(name)
    def recurrent(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
        steps, batch, width, hidden = (draw(sizes(1, most)) for most in (4, 3, 9, 9))
        if (real := is_real(draw)) and draw(one_in(4)):
            steps = draw(real_sizes(24))
        elif real:
            width, hidden = draw(real_sizes(140)), draw(real_sizes(70))
        options = {
            "direction": _DIRECTIONS,
            **({"linear_before_reset": FLAG} if gates == 3 else {}),
        }
        attributes = {"hidden_size": hidden, **draw(optional_attributes(**options))}
        ways = 1 + (attributes.get("direction") == "bidirectional")
        if draw(one_in(4)):
            attributes["activations"] = [draw(_ACTIVATIONS) for _ in range(ways * activations)]
        if draw(one_in(4)):
            attributes["clip"] = draw(st.sampled_from((0.5, 2.0)))
        x, state = (steps, batch, width), (ways, batch, hidden)
        if opset >= 14 and draw(one_in(4)):
            attributes["layout"], x, state = 1, (batch, steps, width), (batch, ways, hidden)

        def values(*shape: int) -> Any:
            return arrays(dtype, shape, -0.75, 0.75)

        rows = gates * hidden
        # Each step multiplies the oracle's bounds by the recurrent weights' total magnitude.
        reach = 0.75 if max(steps, hidden) < 16 else 1 / hidden
        recurrence = arrays(dtype, (ways, rows, hidden), -reach, reach)
        required = [values(*x), values(ways, rows, width), recurrence]
        optional = [values(ways, 2 * rows), arrays("int32", (batch,), 1, steps)]
        optional += [values(*state)] * states + [values(ways, 3 * hidden)] * (states - 1)
        inputs = [*map(draw, required), *(draw(st.none() | one) for one in optional)]
        return NodeCase(inputs, attributes, num_outputs=draw(st.integers(1, 1 + states)))


_generate_recurrent("RNN", gates=1, activations=1, states=1)
_generate_recurrent("GRU", gates=3, activations=2, states=1)
_generate_recurrent("LSTM", gates=4, activations=3, states=2)


def _heads_last(x: Any) -> Any:
    """(batch, heads, steps, size) as (batch, steps, heads * size)."""
    return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)


@generates("Attention")
def _attention(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    batch, shared, group = (draw(st.integers(1, 2)) for _ in range(3))
    queries, keys, size, value_size = (draw(sizes(1, most)) for most in (9, 17, 17, 9))
    if is_real(draw):
        keys, size = draw(real_sizes(270)), draw(real_sizes(130))
    past = draw(st.integers(1, 4)) if draw(one_in(3)) else 0

    def heads(count: int, steps: int, width: int) -> Any:
        return draw(arrays(dtype, (batch, count, steps, width), -1, 1))

    inputs = [heads(shared * group, queries, size)]
    inputs += [heads(shared, keys, width) for width in (size, value_size)]
    factor = st.sampled_from((0.25, 1.0))
    attributes = draw(optional_attributes(is_causal=FLAG, scale=factor, softcap=factor))
    if draw(st.booleans()):
        inputs = list(map(_heads_last, inputs))
        attributes |= {"q_num_heads": shared * group, "kv_num_heads": shared}
    shape = (batch, shared * group, queries, past + keys)[draw(st.sampled_from((0, 2))) :]
    mask = draw(st.none() | arrays("bool", shape) | arrays(dtype, shape, -2, 2))
    if mask is not None:
        mask[..., 0] = 1  # so that every query attends to something
    if not past:
        return NodeCase([*inputs, mask], attributes)
    cache = [heads(shared, past, width) for width in (size, value_size)]
    return NodeCase([*inputs, mask, *cache], attributes, num_outputs=3)


@generates("RotaryEmbedding")
def _rotary_embedding(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    batch, heads, steps, half = (draw(sizes(1, most)) for most in (2, 3, 5, 9))
    x = draw(arrays(dtype, (batch, heads, steps, 2 * half), -4, 4))
    part = st.integers(1, half).map(lambda n: 2 * n)
    attributes = draw(optional_attributes(interleaved=FLAG, rotary_embedding_dim=part))
    if draw(st.booleans()):
        x, attributes["num_heads"] = _heads_last(x), heads
    positions = draw(st.none() | arrays("int64", (batch, steps), 0, 7))
    rows = (batch, steps) if positions is None else (8,)
    angles = draw(arrays("float64", (*rows, attributes.get("rotary_embedding_dim", 2 * half) // 2)))
    tables = [wave(angles).astype(dtype) for wave in (np.cos, np.sin)]
    return NodeCase([x, *tables, positions], attributes)
