"""The ONNX model of one node."""

from typing import Any

import onnx
from numpy.typing import NDArray

from refcomp.conformance.case import model_of, type_of
from refcomp.conformance.cases.registry import NodeCase
from refcomp.graph.ir import Graph, Node, Port
from refcomp.graph.operator_lookup import DOMAINS
from refcomp.graph.schemas import newest_opset


def node_graph(
    operator: str, case: NodeCase, opset: int | None = None
) -> tuple[Graph, dict[str, NDArray[Any]]]:
    """A graph of one node, and the arrays to feed it by name. The opset defaults to the newest.

    The inputs are x0, x1, ... and the outputs y0, y1, ... An operator from outside the standard
    is named with its domain, as in "com.microsoft.Gelu".
    """
    domain, _, operator = operator.rpartition(".")
    domain = domain or next((name for name in DOMAINS if onnx.defs.has(operator, name)), "")
    names = ["" if array is None else f"x{n}" for n, array in enumerate(case.inputs)]
    feeds = {f"x{n}": array for n, array in enumerate(case.inputs) if array is not None}
    constants = {names[n]: feeds.pop(names[n]) for n in case.constant if f"x{n}" in feeds}
    while names and not names[-1]:
        names.pop()
    outputs = tuple(f"y{n}" for n in range(case.num_outputs))
    opset = opset or newest_opset(domain) or 1
    node = Node(operator, tuple(names), outputs, opset, case.attributes, domain)
    inputs = tuple(Port(name, type_of(array)) for name, array in feeds.items())
    return Graph(inputs, tuple(map(Port, outputs)), (node,), constants, operator), feeds


def node_model(
    operator: str, case: NodeCase, opset: int | None = None
) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """`node_graph` as a model. The node need not be valid."""
    graph, feeds = node_graph(operator, case, opset)
    return model_of(graph), feeds
