"""Quantised graphs: float operators between QuantizeLinear and DequantizeLinear, or integer ones.

Half of them have scales that are whole powers of two. All their arithmetic is then exact, so ties
are frequent and must round to even, whether or not the back end fuses the nodes.
"""

import math
from typing import Any

import numpy as np

from refcomp.conformance.cases.graphs.builder import Edge, GraphBuilder
from refcomp.conformance.cases.graphs.layers import convolution, product
from refcomp.conformance.cases.graphs.motifs import MOTIFS, motif
from refcomp.conformance.cases.schemas import type_code
from refcomp.conformance.cases.values import RANDOM, Shape

INPUT_REACH = 40  # so that the smallest whole scale still leaves many codes
_PAIR = ("DequantizeLinear",)
_OPTIONS: dict[str, Any] = {"floats_only": True, "since": 13, "ranks": range(2, 5)}
# Of a quantised value, and the motifs that a back end runs on its codes or by a table.
_ON_CODES = (*["MaxPool"] * 5, "Transpose", "Reshape", "Relu", "Clip", "Pad", "Slice", "LeakyRelu")
_RESCALED = ("Sigmoid", "Softmax", "Tanh", "AveragePool", "GlobalAveragePool")


class _Quantizer:
    """Follows the `spread` of the latest value, to choose a `scale` under which few saturate."""

    def __init__(self, g: GraphBuilder) -> None:
        self.g, self.exact, self.code = g, g.pick(True, False), g.pick("uint8", "int8")
        self.spread, self.scale = INPUT_REACH / 2, 1.0

    def parameters(self, finest: float = 1) -> tuple[Edge, Edge]:
        """A new scale and zero point."""
        g = self.g
        self.scale = self.spread / g.pick(16.3, 41.7, 8.9, 101.3)
        if self.exact:
            self.scale = max(2.0 ** round(math.log2(self.scale)), finest)
        middle = 128 * (self.code == "uint8")
        zero = middle + g.pick(0, 0, -128, 3, -21, 40)
        return g.constant(self.scale), g.constant(zero, self.code)

    def pair(self, x: Edge, parameters: tuple[Edge, Edge]) -> Edge:
        codes = self.g.apply("QuantizeLinear", x, *parameters)
        return self.g.apply("DequantizeLinear", codes, *parameters)

    def weights(self, shape: Shape, axis: int, channels: bool) -> tuple[list[Edge], Any]:
        """Codes, scales and zero points; and the scales as an array. They widen the spread."""
        g, random = self.g, self.g.draw(RANDOM)
        reach, per = 4 if self.exact else 100, shape[axis : axis + 1] if channels else ()
        scales = 2.0 ** random.integers(0, 2, per) if self.exact else random.uniform(1, 2, per) / 99
        code, middle = g.mostly(("int8", 0), ("uint8", 128))
        zeros = middle + random.integers(-2, 3, per) * g.mostly(0, 1) + g.mostly(0, 3)
        codes = middle + random.integers(-reach, reach, shape, endpoint=True)
        self.spread *= math.sqrt(codes.size / shape[axis] / 3) * reach * np.mean(scales)
        return [g.constant(codes, code), g.constant(scales), g.constant(zeros, code)], scales

    def bias(self, count: int) -> Edge:
        return self.g.constant(self.g.draw(RANDOM).integers(-99, 99, count), "int32")

    def layer(self, x: Edge) -> Edge:
        """A convolution or a product, with dequantised weights."""
        g = self.g
        if len(x.shape) == 4:
            operator, axis = "Conv", 0
            shape, attributes = convolution(g, x, (1, 1, 3) if self.exact else (3, 1))
        else:
            operator, axis = g.pick("MatMul", "Gemm") if len(x.shape) == 2 else "MatMul", 1
            shape, attributes = product(g, x), {}
        along = g.mostly(axis, axis, 1 - axis)
        operands, scales = self.weights(shape, along, g.pick(False, True))
        inputs = [x, g.apply("DequantizeLinear", *operands, axis=along)]
        if operator != "MatMul" and g.pick(True, True, False):
            steps = self.scale * (scales if along == axis else 1) * g.mostly(1, 1, 2)
            inputs.append(g.apply(*_PAIR, self.bias(shape[axis]), g.constant(steps), axis=0))
        return g.apply(operator, *inputs, **attributes)

    def joined(self, x: Edge) -> Edge:
        """A sum, a product or a concatenation with another input, which has its own scale."""
        g, spread, self.spread = self.g, self.spread, INPUT_REACH / 2
        other = self.pair(g.input(x.shape, -INPUT_REACH, INPUT_REACH), self.parameters())
        operator = g.pick("Add", "Add", "Mul", "Concat")
        self.spread = spread * self.spread if operator == "Mul" else spread + self.spread
        return g.apply(operator, x, other, **({"axis": 1} if operator == "Concat" else {}))


def _one_of(g: GraphBuilder, x: Edge, names: tuple[str, ...]) -> Edge:
    usable = [MOTIFS[name] for name in names if name in g.operators and MOTIFS[name].takes(x)]
    return g.pick(*usable).build(g, x) if usable else x


@motif(
    "QuantizeLinear", "Conv", "MatMul", "Gemm", "Add", "Mul", "Concat", helpers=_PAIR, **_OPTIONS
)
def quantized_pairs(g: GraphBuilder, x: Edge) -> Edge:
    q = _Quantizer(g)
    x = q.pair(x, parameters := q.parameters())
    for _ in range(g.pick(1, 1, 2)):
        kind = g.pick(
            "layer", "layer", "layer", "joined", "joined", "codes", "codes", "rescaled", "again"
        )
        finest = 2 * q.scale
        if kind in ("layer", "joined") and MOTIFS["Conv" if x.shape[3:] else "MatMul"].takes(x):
            x = q.layer(x) if kind == "layer" else q.joined(x)
            x = _one_of(g, x, ("Relu", "Relu", "Clip")) if g.pick(0, 0, 1) else x
        elif kind == "codes":
            x = _one_of(g, x, _ON_CODES)
        elif kind == "rescaled":
            x = _one_of(g, x, _RESCALED)
            if g.nodes[-1].op_type in _RESCALED[:3]:
                q.spread, finest = 0.5, 0
        keeps = kind == "codes" and g.pick(True, False)
        x = q.pair(x, parameters := parameters if keeps else q.parameters(finest))
    return x


@motif("QuantizeLinear", helpers=(*_PAIR, "QLinearConv", "QLinearMatMul"), **_OPTIONS)
def quantized_operator(g: GraphBuilder, x: Edge) -> Edge:
    q = _Quantizer(g)
    codes = g.apply("QuantizeLinear", x, *(given := q.parameters()))
    if len(x.shape) == 4:
        shape, attributes = convolution(g, x, (3, 1))
        weights, bias = q.weights(shape, 0, g.pick(False, True))[0], q.bias(shape[0])
        result = q.parameters(2 * q.scale)
        operands = [codes, *given, *weights, *result, g.pick(bias, None)]
        return g.apply(*_PAIR, g.apply("QLinearConv", *operands, **attributes), *result)
    shape = product(g, x)
    weights, result = q.weights(shape, 1, g.pick(False, True))[0], q.parameters(2 * q.scale)
    return g.apply(*_PAIR, g.apply("QLinearMatMul", codes, *given, *weights, *result), *result)


@motif("DynamicQuantizeLinear", "Mul", helpers=("MatMulInteger", "Cast"), fixed=-1, **_OPTIONS)
def dynamically_quantized(g: GraphBuilder, x: Edge) -> Edge:
    shape = product(g, x)
    (weights, scales, zeros), _ = _Quantizer(g).weights(shape, 1, g.pick(False, True))
    codes, scale, zero = g.apply_many("DynamicQuantizeLinear", 3, x)
    sums = g.apply("MatMulInteger", codes, weights, zero, zeros)
    return g.apply(
        "Mul", g.apply("Cast", sums, to=type_code(g.dtype)), g.apply("Mul", scale, scales)
    )


@motif("QuantizeLinear", "MatMul", helpers=_PAIR, fixed=-1, **_OPTIONS)
def quantized_weights(g: GraphBuilder, x: Edge) -> Edge:
    shape, axis = product(g, x), g.mostly(1, 0)
    if g.opset < 21 or g.pick(False, True):
        operands, _ = _Quantizer(g).weights(shape, axis, True)
        return g.apply("MatMul", x, g.apply(*_PAIR, *operands, axis=axis))
    size, random = g.pick(16, 32), g.draw(RANDOM)
    blocks = (-(-shape[0] // size), shape[1])
    operands = [g.constant(random.integers(-8, 8, shape), g.pick("int4", "int8"))]
    operands.append(g.constant(random.uniform(1, 2, blocks) / 16))
    return g.apply("MatMul", x, g.apply(*_PAIR, *operands, axis=0, block_size=size))
