"""From the graph IR back to ONNX's messages, for whatever needs a node or a graph in that form."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from refcomp.graph.ir import Graph, Node, Port, ValueType
from refcomp.graph.schemas import schema_of


def export_type(declared: ValueType | None) -> onnx.TypeProto:
    """The message of a type, which is empty if the type is unknown."""
    match declared:
        case ValueType("tensor", dtype, shape):
            element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) if dtype else 0
            return helper.make_tensor_type_proto(element, shape)
        case ValueType("sequence", element=inner):
            return helper.make_sequence_type_proto(export_type(inner))
        case ValueType("optional", element=inner):
            return helper.make_optional_type_proto(export_type(inner))
    return onnx.TypeProto()


def _attribute_value(value: Any) -> Any:
    match value:
        case tuple() | list():
            return [_attribute_value(item) for item in value]
        case np.ndarray():
            return numpy_helper.from_array(value)
        case Graph():
            return export_graph(value)
        case ValueType():
            return export_type(value)
    return value


def export_node(node: Node) -> onnx.NodeProto:
    """The message of a node. Its schema decides the type of an attribute such as `[]` or `1`."""
    proto = helper.make_node(
        node.op_type, node.inputs, node.outputs, node.name, None, node.domain, node.overload or None
    )
    schema = schema_of(node)
    kinds = {name: a.type.value for name, a in schema.attributes.items()} if schema else {}  # type: ignore[attr-defined]
    for name, value in node.attributes.items():
        kind = kinds.get(name)
        value = float(value) if kind == onnx.AttributeProto.FLOAT else _attribute_value(value)
        proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return proto


def _value_info(port: Port) -> onnx.ValueInfoProto:
    return helper.make_value_info(port.name, export_type(port.type))


def export_graph(graph: Graph) -> onnx.GraphProto:
    """The message of a graph, with a copy of its initializers."""
    return helper.make_graph(
        [export_node(node) for node in graph.nodes],
        graph.name or "graph",
        [_value_info(port) for port in graph.inputs],
        [_value_info(port) for port in graph.outputs],
        [numpy_helper.from_array(array, name) for name, array in graph.initializers.items()],
    )
