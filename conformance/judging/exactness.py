"""The nodes of a quantised graph that no fusion can make inexact.

Between DequantizeLinear and QuantizeLinear with scales that are powers of two, sums and products
are those of small integers, however they are regrouped or scaled. Such nodes get no slack, so a tie
at the end must round as the standard says.
"""

import math

import numpy as np

from refcomp.graph.ir import Graph, Node
from refcomp.oracle.scalars import Array

_ARITHMETIC = ("Add", "Sub", "Mul", "MatMul", "Concat")
_ON_FIRST_INPUT = ("Relu", "Clip", "MaxPool", "Transpose", "Reshape", "Slice", "Pad")


def is_power_of_two(scale: Array) -> bool:
    """Whether scaling by each element is exact by any method."""
    return bool((np.frexp(scale.astype(np.float64))[0] == 0.5).all())


def exact_nodes(graph: Graph) -> set[Node]:
    """Those that only exact nodes feed, and that only exact nodes and quantisers read."""

    def scales_exactly(node: Node, operator: str) -> bool:
        scale = graph.initializers.get(node.inputs[1]) if node.op_type == operator else None
        return scale is not None and scale.dtype == "float32" and is_power_of_two(scale)

    sources = {node for node in graph.nodes if scales_exactly(node, "DequantizeLinear")}
    sinks = {node for node in graph.nodes if scales_exactly(node, "QuantizeLinear")}
    exact = sources | {node for node in graph.nodes if sources and _operands(node)}
    while True:
        made = {name for node in exact for name in node.outputs}
        escaping = {name for node in {*graph.nodes} - exact - sinks for name in node.reads}
        kept = {n for n in exact if made >= {*_operands(n)} and escaping.isdisjoint(n.outputs)}
        if kept == exact:
            return exact
        exact = kept


def _operands(node: Node) -> tuple[str, ...]:
    """The inputs that must be exact for the node to be; none if it may round all the same."""
    attributes, given = node.attributes, tuple(filter(None, node.inputs))
    window = math.prod(attributes.get("kernel_shape", (0,)))
    match node.op_type:
        case "Conv":  # Winograd's method, for larger windows, divides by 3
            return given if window == 1 else ()
        case "Gemm":
            return given if attributes.get("alpha", 1) == attributes.get("beta", 1) == 1 else ()
        case "AveragePool":
            is_whole = not any(attributes.get("pads", [1])) and not attributes.get("ceil_mode")
            return given if is_whole and window.bit_count() == 1 else ()
    return given if node.op_type in _ARITHMETIC else given[: node.op_type in _ON_FIRST_INPUT]
