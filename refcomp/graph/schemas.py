"""What the standard's schemas require of a node: its counts, its attributes and its dtypes."""

from collections.abc import Sequence
from functools import cache

import onnx
from onnx.defs import OpSchema

from refcomp.errors import FormatError
from refcomp.graph.ir import Node
from refcomp.graph.weights import dtype_name

_DTYPE_OF_TYPE_STRING = {
    f"tensor({name.lower()})": dtype_name(code)
    for name, code in onnx.TensorProto.DataType.items()
    if code
}


@cache
def newest_opset(domain: str) -> int:
    """The last version of a domain that the installed onnx describes, or 0."""
    return int(onnx.defs.C.schema_version_map().get(domain, (0, 0))[1])


@cache
def _schema(op_type: str, opset: int, domain: str) -> OpSchema | None:
    known = 0 < opset <= newest_opset(domain) and onnx.defs.has(op_type, opset, domain)
    return onnx.defs.get_schema(op_type, opset, domain) if known else None


def schema_of(node: Node) -> OpSchema | None:
    """The standard's description of the node's operator at its opset, if there is one."""
    return _schema(node.op_type, node.opset, node.domain)


@cache
def _attributes(schema: OpSchema) -> dict[str, tuple[int, bool]]:
    return {name: (a.type.value, a.required) for name, a in schema.attributes.items()}  # type: ignore[attr-defined]


@cache
def _required_inputs(schema: OpSchema) -> list[tuple[int, str]]:
    single = OpSchema.FormalParameterOption.Single
    return [(n, formal.name) for n, formal in enumerate(schema.inputs) if formal.option == single]


def check_form(node: Node, proto: onnx.NodeProto) -> None:
    """Raise FormatError unless the node has the inputs and attributes that its operator takes."""
    schema = schema_of(node)
    if schema is None:
        return
    for what, count, least, most in (
        ("inputs", len(proto.input), schema.min_input, schema.max_input),
        ("outputs", len(proto.output), schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            limit = f"at least {least}" if count < least else f"at most {most}"
            raise FormatError(f"{node.label} has {count} {what}, but takes {limit}")
    for position, name in _required_inputs(schema):
        if not proto.input[position]:
            raise FormatError(f"{node.label} leaves out its input {name}, which is required")
    known = _attributes(schema)
    for attribute in proto.attribute:
        if attribute.name not in known:
            raise FormatError(
                f"{node.label} has an unknown attribute {attribute.name!r}; "
                f"at this opset it takes {', '.join(sorted(known)) or 'none'}"
            )
        kinds = (known[attribute.name][0], attribute.type)
        if kinds[0] != kinds[1] and not attribute.ref_attr_name:
            wanted, given = map(onnx.AttributeProto.AttributeType.Name, kinds)
            raise FormatError(f"{node.label} needs {wanted} for {attribute.name!r}, not {given}")
    for name, (_, required) in known.items():
        if required and name not in node.attributes:
            raise FormatError(f"{node.label} lacks the attribute {name!r}, which is required")


@cache
def _parameters(schema: OpSchema) -> list[tuple[str, str | None, frozenset[str]]]:
    """The name of each input, the type variable that ties it to others, and its kinds of value.

    The dtypes of the operator's newest version are allowed too, as their meaning is not in doubt.
    """
    newest = onnx.defs.get_schema(schema.name, schema.domain)
    later = {formal.name: formal.types for formal in newest.inputs}
    return [
        (
            formal.name,
            formal.type_str if formal.is_homogeneous else None,
            frozenset(
                _DTYPE_OF_TYPE_STRING.get(text, text.partition("(")[0])
                for text in {*formal.types, *later.get(formal.name, ())}
            ),
        )
        for formal in schema.inputs
    ]


def check_kinds(node: Node, kinds: Sequence[str | None]) -> None:
    """Raise FormatError unless the operator takes these inputs: each a dtype, "seq" or None."""
    schema = schema_of(node)
    parameters = _parameters(schema) if schema else []
    bound: dict[str, tuple[str, str]] = {}
    for position, kind in enumerate(kinds if parameters else ()):
        name, variable, allowed = parameters[min(position, len(parameters) - 1)]
        if kind is None:
            continue
        if kind not in allowed and "optional" not in allowed:
            raise FormatError(f"its input {name} is {kind}, not {' or '.join(sorted(allowed))}")
        if variable and (first := bound.setdefault(variable, (name, kind)))[1] != kind:
            raise FormatError(
                f"its inputs {first[0]} and {name} must have one dtype, "
                f"but are {first[1]} and {kind}"
            )
