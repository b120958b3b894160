"""The ONNX model of one node, from a drawn case."""

from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper

from refcomp.conformance.cases.registry import NodeCase
from refcomp.graph.exporting import export_graph
from refcomp.graph.ir import Graph, Node, Port, ValueType
from refcomp.graph.schemas import newest_opset
from refcomp.graph.support import DOMAINS


def node_model(
    operator: str, case: NodeCase, opset: int | None = None
) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """A model of one node, and the arrays to feed it by name. The opset defaults to the newest.

    The inputs are x0, x1, ... and the outputs y0, y1, ..., typed as far as ONNX can infer.
    """
    domain = next((name for name in DOMAINS if onnx.defs.has(operator, name)), "")
    opset = opset or newest_opset(domain)
    names = tuple("" if array is None else f"x{n}" for n, array in enumerate(case.inputs))
    feeds = {f"x{n}": array for n, array in enumerate(case.inputs) if array is not None}
    constants = {names[n]: feeds.pop(names[n]) for n in case.constant if f"x{n}" in feeds}
    outputs = tuple(f"y{n}" for n in range(case.num_outputs))
    graph = Graph(
        tuple(Port(name, ValueType("tensor", x.dtype.name, x.shape)) for name, x in feeds.items()),
        tuple(map(Port, outputs)),
        (Node(operator, names, outputs, opset, case.attributes, domain),),
        constants,
        operator,
    )
    opsets = [helper.make_opsetid(domain, opset)]
    # The lowest IR version serves the most back ends. From 4 on, initializers need not be inputs.
    ir_version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model = helper.make_model(export_graph(graph), opset_imports=opsets, ir_version=ir_version)
    for output in model.graph.output:
        output.ClearField("type")
    return onnx.shape_inference.infer_shapes(model), feeds
