"""Motifs that work on each element: activations, biases, residual sums, masks and casts."""

import math

from refcomp.conformance.cases.graphs.builder import Edge, GraphBuilder, closed, larger
from refcomp.conformance.cases.graphs.motifs import for_each, motif
from refcomp.conformance.cases.schemas import type_code
from refcomp.conformance.cases.values import Shape, broadcastable_to
from refcomp.graph.ir import Graph, Node, Port, ValueType


@for_each("Relu", "Neg", "Abs", "Identity", "Dropout", "Floor", "Sigmoid", "Tanh", "Erf")
def _unary(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    return g.apply(operator, x)


@for_each("HardSwish", "Softplus", "Mish", "Sin", floats_only=True)
def _smooth(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    return g.apply(operator, x)


@for_each("LeakyRelu", "Elu", "HardSigmoid")
def _scaled_activation(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    return g.apply(operator, x, **g.pick({}, *({"alpha": a} for a in (0.5, 0.125, 2.0))))


@motif("Gelu")
def _gelu(g: GraphBuilder, x: Edge) -> Edge:
    return g.apply("Gelu", x, approximate=g.pick("none", "tanh"))


@motif("PRelu", floats_only=True)
def _prelu(g: GraphBuilder, x: Edge) -> Edge:
    return g.apply("PRelu", x, g.weight(g.pick(_along(x, channel_axis(x)), (1,)), -1, 2))


@motif("Clip")
def _clip(g: GraphBuilder, x: Edge) -> Edge:
    low, high = g.pick((0, 6), (0, 1), (-1, 1), (1, 2), (-2, -1))
    bounds = {"min": low, "max": high}
    return g.apply("Clip", x, **g.mostly(bounds, {"min": low}, {"max": high}))


def channel_axis(x: Edge) -> int:
    """Where a layer's outputs lie: after the batch in an image, and else last."""
    return 1 if len(x.shape) == 4 else len(x.shape) - 1


def _along(x: Edge, axis: int) -> Shape:
    return closed((x.shape[axis], *[1] * (len(x.shape) - 1 - axis)))


def parameter(g: GraphBuilder, x: Edge, low: float = -2, high: float = 2) -> Edge:
    """A value for each channel; or one in all, one along another axis, or one that adds an axis."""
    rank, usual = len(x.shape), _along(x, channel_axis(x))
    odd = [_along(x, axis) for axis in range(rank)]
    odd += [(), *[_along(x, rank - 1)] * 3, closed(x.shape), (1,) * min(rank + 1, 5)]
    padded = (*[1] * (rank - len(usual)), *usual)
    usuals = [usual] if g.side else [usual, padded, usual]
    return g.weight(g.pick(*usuals, g.pick(*odd), g.pick(*odd)), low, high)


def twin(g: GraphBuilder, x: Edge) -> Edge:
    """Another value of the same shape: an earlier one, or a new input."""
    shapes = x.shape, larger(x.shape)
    alike = [e for e in g.edges if (e.shape, larger(e.shape)) == shapes and e != x]
    return g.pick(*alike) if alike and g.pick(True, True, False) else g.input(x.shape)


@motif("Add")
def bias(g: GraphBuilder, x: Edge) -> Edge:
    return g.commuted("Add", x, parameter(g, x))


@motif("Mul")
def scale(g: GraphBuilder, x: Edge) -> Edge:
    return g.commuted("Mul", x, parameter(g, x))


@motif("Add")
def residual(g: GraphBuilder, x: Edge) -> Edge:
    kind = g.mostly("twin", "itself", "broadcast")
    if kind == "broadcast":
        return g.commuted("Add", x, g.input(g.draw(broadcastable_to(closed(x.shape)))))
    return g.commuted("Add", x, twin(g, x) if kind == "twin" else x)


@for_each("Add", "Mul", "Sub", "Max", "Min", since=8)
def _binary(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    kind = g.pick("parameter", "twin", "scalar")
    if kind == "scalar":  # neutral, or so nearly that it may be taken for that
        value = g.mostly(g.pick(1, 0, 2, -1), 1 + 2**-10, 2**-10)
        return g.commuted(operator, x, g.constant(value))
    return g.commuted(operator, x, twin(g, x) if kind == "twin" else parameter(g, x))


@motif("Div")
def _divide(g: GraphBuilder, x: Edge) -> Edge:
    return g.apply("Div", x, g.constant(g.pick(2, 1, 3)) if g.pick(0, 1) else parameter(g, x, 1, 4))


@motif("Mul", "Add")
def foldable_operand(g: GraphBuilder, x: Edge) -> Edge:
    return g.apply("Add", x, g.apply("Mul", parameter(g, x), g.constant(3)))


@motif("Greater", "Where")
def select(g: GraphBuilder, x: Edge) -> Edge:
    return g.apply("Where", g.apply("Greater", x, parameter(g, x)), x, g.weight(()))


@motif("Where")
def _mask(g: GraphBuilder, x: Edge) -> Edge:
    mask = g.input(x.shape[-g.pick(1, 2) :], 0, 1, "bool")
    return g.apply("Where", mask, *g.pick((x, filler := g.constant(-9)), (filler, x)))


@motif("Cast")
def _round_trip(g: GraphBuilder, x: Edge) -> Edge:
    through = g.pick("int32", "float16", "float64", "float32", "bool")
    return g.apply("Cast", g.apply("Cast", x, to=type_code(through)), to=type_code(g.dtype))


@motif("Abs", "Neg", helpers=("If",))
def branch(g: GraphBuilder, x: Edge) -> Edge:
    """Its condition is a constant that can be folded, or an input that changes between calls."""
    name = f"t{len(g.nodes)}"

    def body(operator: str) -> Graph:
        port = Port(name + operator, ValueType("tensor", g.dtype, (None,) * len(x.shape)))
        node = Node(operator, (x.name,), (port.name,), g.opset)
        return Graph((), (port,), (node,), name=operator)

    condition = g.input((), 0, 1, "bool") if g.pick(1, 1, 0) else g.constant(g.pick(1, 0), "bool")
    bodies = {"then_branch": body("Abs"), "else_branch": body("Neg")}
    node = Node("If", (condition.name,), (name,), g.opset, bodies)
    return g.add(node, lambda trace: {name: trace.types[x.name]})[0]


@motif("Sigmoid", "Mul")
def swish(g: GraphBuilder, x: Edge) -> Edge:
    gate = g.apply("Mul", x, g.constant(1.702)) if g.pick(False, False, True) else x
    return g.commuted("Mul", twin(g, x) if g.mostly(False, True) else x, g.apply("Sigmoid", gate))


@motif("Add", "Clip", "Mul", "Div", floats_only=True)
def hard_swish(g: GraphBuilder, x: Edge) -> Edge:
    shift, top, divisor = g.mostly((3, 6, 6), (2, 6, 6), (3, 4, 6), (3, 6, 4))
    gate = g.apply("Clip", g.commuted("Add", x, g.constant(shift)), min=0, max=top)
    return g.apply("Div", g.commuted("Mul", x, gate), g.constant(divisor))


def _gated(g: GraphBuilder, x: Edge, curve: Edge) -> Edge:
    """x / 2 * (1 + curve), in any of the orders in which exporters write it."""
    one, half = g.mostly((1, 0.5), (1, 0.25), (2, 0.5))
    gate, factor = g.commuted("Add", curve, g.constant(one)), g.constant(half)
    first, second, third = g.pick((x, gate, factor), (x, factor, gate), (gate, factor, x))
    return g.commuted("Mul", g.commuted("Mul", first, second), third)


@motif("Div", "Erf", "Add", "Mul", floats_only=True)
def erf_gelu(g: GraphBuilder, x: Edge) -> Edge:
    root = g.constant(g.mostly(math.sqrt(2), 2, 1.5))
    return _gated(g, x, g.apply("Erf", g.apply("Div", x, root)))


@motif("Pow", "Tanh", "Add", "Mul", floats_only=True)
def tanh_gelu(g: GraphBuilder, x: Edge) -> Edge:
    power, factor = g.mostly((3, 0.044715), (2, 0.044715), (3, 0.125))
    cubic = g.commuted("Mul", g.apply("Pow", x, g.constant(power)), g.constant(factor))
    inner = g.commuted("Mul", g.apply("Add", x, cubic), g.constant(math.sqrt(2 / math.pi)))
    return _gated(g, x, g.apply("Tanh", inner))
