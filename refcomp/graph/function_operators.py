"""Operators that are defined by a graph: a model's own functions, and those of the standard."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx.defs import OpSchema

from refcomp.errors import FormatError, UnsupportedError
from refcomp.graph.ir import Function, Graph, Node, Reference, ValueType
from refcomp.graph.onnx_export import export_node, export_type
from refcomp.graph.onnx_import import import_attribute, import_function
from refcomp.graph.schemas import newest_opset, schema_of


def body_version(schema: OpSchema, opset: int) -> int | None:
    """The opset of the function body that serves at `opset`, or None if the operator has none."""
    versions = schema.all_function_opset_versions  # type: ignore[attr-defined]
    return max((v for v in versions if v <= opset), default=min(versions, default=None))


def standard_function(node: Node, input_types: Sequence[ValueType | None]) -> Function:
    """The function that the standard gives for a node. It may depend on the inputs' types."""
    schema: Any = schema_of(node)
    version = schema and body_version(schema, node.opset)
    if version is None:
        raise UnsupportedError(f"there is no definition of {node.operator}")
    if version in schema.context_dependent_function_opset_versions:
        data = schema.get_context_dependent_function_with_opset_version(
            version,
            export_node(node).SerializeToString(),
            [export_type(declared).SerializeToString() for declared in input_types],
        )
    else:
        data = schema.get_function_with_opset_version(version)
    proto = onnx.FunctionProto.FromString(data)
    if not proto.node:
        raise UnsupportedError("the standard has no function body for these inputs and attributes")
    body = import_function(proto, {"": newest_opset(""), node.domain: version}).body
    return Function(body, attribute_defaults(schema))


def attribute_defaults(schema: OpSchema) -> dict[str, Any]:
    """The standard's default for each attribute of an operator, or None."""
    return {
        name: import_attribute(attribute.default_value) if attribute.default_value.type else None
        for name, attribute in schema.attributes.items()
    }


def body_for(function: Function, call: Node) -> Graph:
    """The function's body, with the attributes of `call` in the place of each reference."""
    body = function.body
    if len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs):
        raise FormatError(
            f"the function has {len(body.inputs)} inputs and {len(body.outputs)} outputs, "
            f"but is called with {len(call.inputs)} and {len(call.outputs)}"
        )
    for name in call.attributes.keys() - function.attributes.keys():
        raise FormatError(f"the function has no attribute {name!r}")
    return _bound(body, {**function.attributes, **call.attributes})


def _bound(graph: Graph, given: Mapping[str, Any]) -> Graph:
    def resolve(value: Any) -> Any:
        if isinstance(value, Reference):
            return given.get(value.name)
        return _bound(value, given) if isinstance(value, Graph) else value

    def bind(node: Node) -> Node:
        values = {name: resolve(value) for name, value in node.attributes.items()}
        return replace(node, attributes={k: v for k, v in values.items() if v is not None})

    return replace(graph, nodes=tuple(map(bind, graph.nodes)))
