"""The pieces of which graphs are made: single nodes, and the patterns that optimizers look for.

A motif takes a value and gives another of the same dtype. None makes a NaN or an infinity.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from hypothesis import strategies as st

from refcomp.conformance.cases.building import Builder, Edge
from refcomp.conformance.cases.schemas import type_code
from refcomp.conformance.cases.values import axes, axis, broadcastable_to, one_in, sizes

Build = Callable[[Builder, Edge], Edge]


@dataclass(frozen=True)
class Motif:
    """`operators` are in the order in which data enters and leaves. It takes values of `ranks`."""

    operators: tuple[str, ...]
    build: Build
    ranks: range
    floats_only: bool
    since: int


MOTIFS: list[Motif] = []
_IMAGES, _MATRICES = range(4, 5), range(2, 6)


def motif(
    *operators: str, ranks: range = range(1, 6), floats_only: bool = False, since: int = 0
) -> Callable[[Build], Build]:
    """Register the decorated function."""

    def register(build: Build) -> Build:
        MOTIFS.append(Motif(operators, build, ranks, floats_only, since))
        return build

    return register


def _for_each(*operators: str, **options: Any) -> Callable[[Callable[..., Edge]], None]:
    """Register a motif for each operator, which the decorated function takes first."""

    def register(build: Callable[..., Edge]) -> None:
        for operator in operators:
            motif(operator, **options)(partial(build, operator))

    return register


@_for_each("Relu", "Neg", "Abs", "Identity", "Sigmoid", "Tanh", "HardSwish", "Gelu", "Floor")
def _unary(operator: str, g: Builder, x: Edge) -> Edge:
    return g.apply(operator, x)


@_for_each("LeakyRelu", "Elu", "HardSigmoid")
def _scaled_activation(operator: str, g: Builder, x: Edge) -> Edge:
    return g.apply(operator, x, alpha=g.pick(0.5, 0.125, 2.0))


@motif("Clip")
def _clip(g: Builder, x: Edge) -> Edge:
    return g.apply("Clip", x, min=g.pick(0, -1, 1), max=g.pick(6, 1, 2))


@_for_each("Add", "Mul", "Sub", "Max", "Min")
def _binary(operator: str, g: Builder, x: Edge) -> Edge:
    kind = g.pick("broadcast", "channels", "earlier", "neutral")
    alike = [edge for edge in g.edges if edge.shape == x.shape]
    if kind == "earlier" or (operator in ("Max", "Min") and g.opset < 8):
        other = g.pick(*alike, x)
    elif kind == "neutral":
        other = g.constant(g.pick(1, 0, 2))
    elif kind == "channels":
        other = g.weight((*x.shape[1:2], *[1] * (len(x.shape) - 2)), -2, 2)
    else:
        other = g.weight(g.draw(broadcastable_to(x.shape)), -2, 2)
    return g.apply(operator, *g.pick((x, other), (other, x)))


@motif("Div")
def _divide(g: Builder, x: Edge) -> Edge:
    return g.apply("Div", x, g.weight(g.draw(broadcastable_to(x.shape)), 1, 4))


@motif("Mul", "Add")
def _foldable_operand(g: Builder, x: Edge) -> Edge:
    return g.apply("Add", x, g.apply("Mul", g.weight(x.shape[-1:]), g.constant(3)))


@motif("Greater", "Where")
def _select(g: Builder, x: Edge) -> Edge:
    return g.apply("Where", g.apply("Greater", x, g.weight(x.shape[-1:])), x, g.weight(()))


@motif("Cast")
def _round_trip(g: Builder, x: Edge) -> Edge:
    there = g.apply("Cast", x, to=type_code(g.pick("int32", "float64", "float32", "bool")))
    return g.apply("Cast", there, to=type_code(g.dtype))


@motif("Conv", ranks=_IMAGES)
def _conv(g: Builder, x: Edge) -> Edge:
    _, channels, *image = x.shape
    group = g.pick(1, 1, channels)
    filters = g.pick(channels, g.draw(sizes(1, 33))) if group == 1 else channels
    side = g.pick(*[size for size in (3, 1, 3, 2) if size <= min(image)])
    weights = [g.weight((filters, channels // group, side, side))]
    if g.pick(False, True):
        weights.append(g.weight((filters,)))
    pads, strides = [g.pick(side // 2, 0)] * 4, [g.pick(1, 1, 2)] * 2
    return g.apply("Conv", x, *weights, group=group, pads=pads, strides=strides)


@_for_each("MaxPool", "AveragePool", ranks=_IMAGES, floats_only=True)
def _pool(operator: str, g: Builder, x: Edge) -> Edge:
    side = min(g.pick(2, 3), *x.shape[2:])
    pads, strides = [g.pick(0, side // 2)] * 4, [g.pick(1, 2)] * 2
    return g.apply(operator, x, kernel_shape=[side] * 2, pads=pads, strides=strides)


@motif("GlobalAveragePool", ranks=_IMAGES)
def _global_pool(g: Builder, x: Edge) -> Edge:
    return g.apply("GlobalAveragePool", x)


@motif("BatchNormalization", ranks=_MATRICES)
def _batch_normalization(g: Builder, x: Edge) -> Edge:
    parameters = [g.weight(x.shape[1:2], low, 2) for low in (-2, -2, -2, 0.25)]
    return g.apply("BatchNormalization", x, *parameters, epsilon=g.pick(1e-5, 0.5))


@motif("Pad", ranks=_MATRICES)
def _pad(g: Builder, x: Edge) -> Edge:
    rest = [0] * (len(x.shape) - 2)
    pads = [*rest, g.pick(1, 0), g.pick(1, 0), *rest, g.pick(1, 0), g.pick(1, 2)]
    filler = {"constant_value" if g.opset >= 11 else "value": 2}
    return g.apply("Pad", x, pads=pads, **g.pick({}, {}, filler, {"mode": "edge"}))


@motif("MatMul")
def _matmul(g: Builder, x: Edge) -> Edge:
    return g.apply("MatMul", x, g.weight((x.shape[-1], g.draw(sizes(1, 33)))))


@motif("Gemm", ranks=range(2, 3), floats_only=True)
def _gemm(g: Builder, x: Edge) -> Edge:
    columns, transposed = g.draw(sizes(1, 33)), g.pick(0, 1)
    weights = g.weight((x.shape[1], columns)[:: 1 - 2 * transposed]), g.weight((columns,))
    return g.apply("Gemm", x, *weights, transB=transposed, alpha=g.pick(1, 2), beta=g.pick(1, 0.5))


@motif("Transpose", ranks=_MATRICES)
def _transpose(g: Builder, x: Edge) -> Edge:
    order = list(range(len(x.shape)))
    swapped = st.just(order[:-2] + order[:-3:-1])
    return g.apply("Transpose", x, perm=g.draw(swapped | st.permutations(order)))


@motif("Reshape")
def _reshape(g: Builder, x: Edge) -> Edge:
    first, *rest = x.shape
    options = [
        [-1, x.shape[-1]],
        [0, -1],
        [*rest, first],
        [first, -1, 1, x.shape[-1] if rest else 1],
    ]
    return g.apply("Reshape", x, shape=g.pick(*options))


@motif("Shape", "Gather", "Concat", "Reshape", ranks=_MATRICES)
def _computed_reshape(g: Builder, x: Edge) -> Edge:
    extent = g.apply("Gather", g.apply("Shape", x), g.constant([g.pick(0, 1)], "int64"))
    return g.apply("Reshape", x, g.apply("Concat", extent, g.constant([-1], "int64"), axis=0))


@motif("Flatten")
def _flatten(g: Builder, x: Edge) -> Edge:
    return g.apply("Flatten", x, axis=g.draw(axis(len(x.shape), negative=False)))


@motif("Unsqueeze", ranks=range(1, 5))
def _unsqueeze(g: Builder, x: Edge) -> Edge:
    return g.apply("Unsqueeze", x, axes=[g.draw(axis(len(x.shape) + 1, g.opset >= 11))])


@motif("Slice")
def _slice(g: Builder, x: Edge) -> Edge:
    along = g.draw(axis(len(x.shape), negative=False))
    start = g.draw(st.integers(0, x.shape[along] - 1))
    ends = {"ends": [x.shape[along]]}
    if g.opset >= 10:
        ends = g.pick(ends, {**ends, "steps": [2]}, {"ends": [-9999], "steps": [-1]})
    return g.apply("Slice", x, starts=[start], axes=[along], **ends)


@motif("Concat")
def _concat(g: Builder, x: Edge) -> Edge:
    other = g.pick(*[edge for edge in g.edges if edge.shape == x.shape], x)
    return g.apply("Concat", other, x, axis=g.draw(axis(len(x.shape), g.opset >= 11)))


@motif("Split", "Concat")
def _swap_halves(g: Builder, x: Edge) -> Edge:
    along = max(range(len(x.shape)), key=x.shape.__getitem__)
    if (size := x.shape[along]) < 2:
        return g.apply("Concat", x, x, axis=along)
    halves = g.apply_many("Split", 2, x, axis=along, split=[size // 2, size - size // 2])
    return g.apply("Concat", *reversed(halves), axis=along)


@_for_each("ReduceSum", "ReduceMax", "ReduceMean", ranks=_MATRICES)
def _reduce(operator: str, g: Builder, x: Edge) -> Edge:
    chosen = g.draw(axes(len(x.shape), g.opset >= 11))[: len(x.shape) - 1]
    return g.apply(operator, x, axes=chosen, keepdims=g.pick(1, 0))


@_for_each("Softmax", "LogSoftmax")
def _softmax(operator: str, g: Builder, x: Edge) -> Edge:
    return g.apply(operator, x, axis=g.draw(axis(len(x.shape), g.opset >= 11)))


@motif("Sigmoid", "Mul")
def _swish(g: Builder, x: Edge) -> Edge:
    scaled = g.apply("Mul", x, g.constant(1.75)) if g.pick(False, True) else x
    return g.apply("Mul", x, g.apply("Sigmoid", scaled))


@motif("Div", "Erf", "Add", "Mul", floats_only=True)
def _spelt_out_gelu(g: Builder, x: Edge) -> Edge:
    """Now and then with another constant, which a careless pattern matches all the same."""
    root, half = g.pick((math.sqrt(2), 0.5), (math.sqrt(2), 0.5), (2, 0.5), (math.sqrt(2), 0.25))
    gate = g.apply("Add", g.apply("Erf", g.apply("Div", x, g.constant(root))), g.constant(1))
    return g.apply("Mul", g.apply("Mul", x, gate), g.constant(half))


@motif("ReduceMean", "Sub", "Pow", "Sqrt", "Div", "Mul", "Add", ranks=_MATRICES, since=11)
def _spelt_out_layer_normalization(g: Builder, x: Edge) -> Edge:
    along = [-2 if g.draw(one_in(4)) else -1]
    centred = g.apply("Sub", x, g.apply("ReduceMean", x, axes=along))
    variance = g.apply("ReduceMean", g.apply("Pow", centred, g.constant(2)), axes=along)
    deviation = g.apply("Sqrt", g.apply("Add", variance, g.constant(g.pick(0.5, 0.125))))
    scaled = g.apply("Mul", g.apply("Div", centred, deviation), g.weight(x.shape[-1:]))
    return g.apply("Add", scaled, g.weight(x.shape[-1:]))


@motif("LayerNormalization")
def _layer_normalization(g: Builder, x: Edge) -> Edge:
    parameters = g.weight(x.shape[-1:]), g.weight(x.shape[-1:])
    return g.apply("LayerNormalization", x, *parameters, epsilon=0.125)


@motif("Transpose", "Mul", "Softmax", "MatMul", ranks=_MATRICES)
def _spelt_out_attention(g: Builder, x: Edge) -> Edge:
    if x.shape[-2] > 33:
        return _transpose(g, x)
    *batch, rows, columns = range(len(x.shape))
    keys = g.apply("Transpose", g.input(x.shape, -1, 1), perm=[*batch, columns, rows])
    scores = g.apply("Mul", g.apply("MatMul", x, keys), g.constant(0.25))
    return g.apply("MatMul", g.apply("Softmax", scores, axis=columns), g.input(x.shape))
