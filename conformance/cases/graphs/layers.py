"""Motifs with weights or windows: convolutions, pools, products and recurrent layers."""

import math
from typing import Any

from refcomp.conformance.cases.graphs.builder import Edge, GraphBuilder, Open, larger
from refcomp.conformance.cases.graphs.motifs import IMAGES, MATRICES, SEQUENCES, for_each, motif
from refcomp.conformance.cases.values import Shape

_MOST_WEIGHTS, _MOST_OUTPUTS = 80_000, 16_000


def _outputs_for(g: GraphBuilder, x: Edge, axis: int, terms: int) -> int:
    """How many features a layer makes from those along `axis`: often as many, as residuals need."""
    positions = math.prod(larger(x.shape)) // x.shape[axis]
    most = min(_MOST_WEIGHTS // terms, _MOST_OUTPUTS // positions, 1100)
    return int(x.shape[axis]) if x.shape[axis] <= most and g.pick(0, 0, 1) else g.width(most)


def _window(g: GraphBuilder, x: Edge, sides: Shape, can_dilate: bool) -> dict[str, Any]:
    """The attributes of a window that fits in an image."""
    side = g.pick(*[n for n in sides if n <= min(x.shape[2:])] or [1])
    kernel = g.mostly([side] * 2, [side] * 2, [1, side], [side, 1])
    window = {"kernel_shape": kernel, "strides": g.mostly([1, 1], [2, 2], [2, 2], [1, 2])}
    if g.side and side % 2 and g.pick(True, True, False):
        return {"kernel_shape": [side] * 2, "pads": [side // 2] * 4}
    if isinstance(x.shape[3], Open) and min(kernel) > 1 and g.pick(True, False):
        return {**window, "strides": [2, 2], "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    if can_dilate and 2 * side <= min(x.shape[2:]) and g.mostly(False, True):
        window["dilations"] = [2, 2]
    elif min(kernel) > 1 and g.mostly(False, True, False):
        return {**window, "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    half = [n // 2 for n in kernel]
    return {**window, "pads": g.pick(half * 2, [0] * 4, half * 2, [0] * 4, [0, 0, *half])}


def convolution(g: GraphBuilder, x: Edge, sides: Shape) -> tuple[Shape, dict[str, Any]]:
    """The shape of the weights and the attributes: dense, depthwise or in groups."""
    channels, window = x.shape[1], _window(g, x, sides, True)
    group = g.pick(1, 1, 1, channels, g.pick(*[n for n in (2, 4, 1) if channels % n == 0]))
    terms = channels // group * math.prod(window["kernel_shape"])
    filters = group * g.pick(1, 1, 2) if group == channels > 1 else _outputs_for(g, x, 1, terms)
    shape = (-(-filters // group) * group, channels // group, *window["kernel_shape"])
    return shape, {**window, "group": group}


@motif("Conv", ranks=IMAGES, fixed=1)
def _conv(g: GraphBuilder, x: Edge) -> Edge:
    shape, attributes = convolution(g, x, (3, 1, 3, 1, 3, 2, 5, 7))
    bias = g.weight(shape[:1]) if g.pick(False, True, True) else None
    return g.apply("Conv", x, g.matrix(shape, 0), bias, **attributes)


@motif("ConvTranspose", ranks=IMAGES, fixed=1)
def _conv_transpose(g: GraphBuilder, x: Edge) -> Edge:
    side, stride, pad = g.pick((2, 2, 0), (4, 2, 1), (3, 1, 1))
    group = g.mostly(1, *[n for n in (2, 1) if x.shape[1] % n == 0])
    shape = (x.shape[1], g.pick(x.shape[1] if x.shape[1] < 17 else 8, 2, 5), side, side)
    bias = g.weight((group * shape[1],)) if g.pick(False, True) else None
    attributes = {"strides": [stride] * 2, "pads": [pad] * 4, "group": group}
    return g.apply("ConvTranspose", x, g.matrix(shape, 1), bias, **attributes)


@for_each("MaxPool", "AveragePool", ranks=IMAGES, floats_only=True)
def _pool(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    window = _window(g, x, (2, 3), False)
    if operator == "AveragePool":
        window["count_include_pad"] = g.pick(0, 1)
    # In old opsets the text does not say whether a window may start in the padding.
    if g.opset >= 10 and window.get("pads") == [0] * 4 and min(window["kernel_shape"]) > 1:
        window["ceil_mode"] = g.mostly(0, 1)
    return g.apply(operator, x, **window)


@for_each("GlobalAveragePool", "GlobalMaxPool", ranks=IMAGES)
def _global_pool(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    return g.apply(operator, x)


@motif("GlobalAveragePool", "Conv", "Relu", "Sigmoid", "Mul", ranks=IMAGES, fixed=1)
def squeeze_and_excite(g: GraphBuilder, x: Edge) -> Edge:
    channels, gate = x.shape[1], g.apply("GlobalAveragePool", x)
    for outputs, activation in ((min(channels // 4 + 1, 32), "Relu"), (channels, "Sigmoid")):
        weights = g.matrix((outputs, gate.shape[1], 1, 1), 0), g.weight((outputs,))
        gate = g.apply(activation, g.apply("Conv", gate, *weights))
    return g.commuted("Mul", x, gate)


@motif("Resize", ranks=IMAGES, floats_only=True, since=11)
def _upsample(g: GraphBuilder, x: Edge) -> Edge:
    mode, origin = g.pick(("nearest", "asymmetric"), ("linear", "half_pixel"))
    attributes = {"mode": mode, "coordinate_transformation_mode": origin, "nearest_mode": "floor"}
    region = g.constant([], "float32") if g.opset < 13 else None
    scales = g.constant([1, 1, *g.mostly((2, 2), (1, 2), (1, 1))], "float32")
    return g.apply("Resize", x, region, scales, **attributes)


def product(g: GraphBuilder, x: Edge) -> Shape:
    """The shape of a matrix that multiplies `x`."""
    return x.shape[-1], _outputs_for(g, x, -1, x.shape[-1])


@motif("MatMul", fixed=-1)
def _matmul(g: GraphBuilder, x: Edge) -> Edge:
    shape = product(g, x)
    return g.apply("MatMul", x, g.matrix(g.mostly(shape, shape, (1, *shape)), -1))


@motif("MatMul", "Transpose", ranks=MATRICES, fixed=-1)
def transposed_weights(g: GraphBuilder, x: Edge) -> Edge:
    weights = g.matrix(product(g, x)[::-1], 0)
    return g.apply("MatMul", x, g.apply("Transpose", weights, **g.pick({"perm": [1, 0]}, {})))


@motif("Gemm", ranks=range(2, 3), fixed=1, floats_only=True)
def _gemm(g: GraphBuilder, x: Edge) -> Edge:
    columns, flipped = _outputs_for(g, x, 1, x.shape[1]), g.pick(0, 1)
    weights = g.matrix((x.shape[1], columns)[:: 1 - 2 * flipped], 1 - flipped)
    rows = 1 if isinstance(x.shape[0], Open) else x.shape[0]
    bias = g.weight(g.mostly((columns,), (), (rows, 1), (rows, columns)))
    factors = {"alpha": g.mostly(1.0, 2.0), "beta": g.mostly(1.0, 0.5)}
    has_bias = g.opset < 11 or g.pick(True, True, False)
    return g.apply("Gemm", x, weights, bias if has_bias else None, transB=flipped, **factors)


@motif("Gather", "Add", ranks=range(2, 4), fixed=-1)
def embedding(g: GraphBuilder, x: Edge) -> Edge:
    words = g.width(_MOST_WEIGHTS // x.shape[-1])
    tokens = g.input(x.shape[:-1], g.mostly(0, -words), words - 1, "int64")
    return g.commuted("Add", g.apply("Gather", g.weight((words, x.shape[-1])), tokens), x)


@for_each("LSTM", "GRU", "RNN", ranks=SEQUENCES, fixed=-1, floats_only=True)
def _recurrent(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    if larger(x.shape)[0] > 9:  # each step widens the bounds
        return x
    hidden, ways = min(g.width(65), _MOST_WEIGHTS // 8 // x.shape[2] + 1), g.pick(1, 2)
    rows = {"LSTM": 4, "GRU": 3, "RNN": 1}[operator] * hidden
    weights = [g.matrix((ways, rows, columns), 1) for columns in (x.shape[2], hidden)]
    bias = g.weight((ways, 2 * rows)) if g.pick(True, True, False) else None
    state = g.input((ways, x.shape[1], hidden)) if g.pick(False, True) else None
    direction = "bidirectional" if ways == 2 else g.mostly("forward", "reverse")
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": direction}
    if operator == "GRU":
        attributes["linear_before_reset"] = g.pick(1, 0)
    return g.apply(operator, x, *weights, bias, None, state, **attributes)
