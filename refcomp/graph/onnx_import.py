"""From an ONNX model to the graph IR. A model that is not well formed raises FormatError."""

import heapq
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from refcomp.errors import ArgumentError, FormatError
from refcomp.graph import schemas
from refcomp.graph.ir import Function, Graph, Network, Node, Port, Reference, Size, ValueType
from refcomp.graph.onnx_parser import RawData, parse_model
from refcomp.graph.weights import WeightReader, dtype_name
from refcomp.runtime.formats.git_lfs import refuse_pointer

ModelSource = onnx.ModelProto | bytes | str | os.PathLike[str]

# Exporters write these for a size that has no name, so two of them need not be equal.
_ANONYMOUS_SIZES = ("", "?", "*", "None", "-1")


def import_model(source: ModelSource) -> Network:
    """The network of a ModelProto, of its bytes, or of the .onnx file at a path."""
    if isinstance(source, onnx.ModelProto):
        return _network(source, {}, WeightReader(None))
    if isinstance(source, bytes):
        return _network(*parse_model(io.BytesIO(source)), WeightReader(None))
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    return import_file(Path(source))[0]


def import_file(path: Path, copy: bool = False) -> tuple[Network, tuple[Path, ...]]:
    """The network of an .onnx file, and all the files that hold it. With `copy`, none is mapped."""
    weights = WeightReader(path, copy)
    try:
        refuse_pointer(path)
        with path.open("rb") as file:
            parsed = parse_model(file if file.seekable() else io.BytesIO(file.read()))
        return _network(*parsed, weights), (path.absolute(), *weights.paths)
    except OSError as error:
        raise ArgumentError(f"cannot read the model {path}: {error.strerror}") from error
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


def import_function(proto: onnx.FunctionProto, opsets: Mapping[str, int]) -> Function:
    """A function of the standard. `opsets` serves for the domains that it does not import."""
    return _Importer(WeightReader(None), opsets).function(proto)


def import_attribute(proto: onnx.AttributeProto) -> Any:
    """The value of an attribute that stands alone, such as a default in a schema."""
    return _Importer(WeightReader(None), {}).attribute(proto)


def _network(model: onnx.ModelProto, raw: RawData, weights: WeightReader) -> Network:
    # A file that is cut between two fields still parses.
    if not model.graph.output:
        raise FormatError("this is not an ONNX model, or it is cut: it has no graph with outputs")
    if not model.opset_import:
        raise FormatError("the model does not say which opset it uses; it may be cut")
    importer = _Importer(weights, _opsets(model.opset_import))
    functions = {}
    for proto in model.functions:
        call = Node(proto.name, (), (), 0, domain=_domain(proto.domain), overload=proto.overload)
        functions[call.operator] = importer.function(proto)
    return Network(_closed(importer.graph(model.graph, raw)), functions)


def _module_of(proto: onnx.NodeProto) -> str:
    """PyTorch lists the modules around a node, from the outermost on, and then its own name."""
    for entry in proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return "".join(re.findall("'([^']*)'", str(entry.value))[-2:-1])
    return ""


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _size(dimension: onnx.TensorShapeProto.Dimension) -> Size:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return None if dimension.dim_param in _ANONYMOUS_SIZES else dimension.dim_param


def _value_type(proto: onnx.TypeProto) -> ValueType | None:
    match proto.WhichOneof("value"):
        case None:
            return None
        case "tensor_type":
            tensor = proto.tensor_type
            dtype = dtype_name(tensor.elem_type) if tensor.elem_type else None
            shape = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
            return ValueType("tensor", dtype, shape)
        case "sequence_type" | "optional_type" as field:
            element = _value_type(getattr(proto, field).elem_type)
            return ValueType(field.removesuffix("_type"), element=element)
        case field:
            return ValueType(field.removesuffix("_type"))


def _ports(values: Iterable[onnx.ValueInfoProto]) -> tuple[Port, ...]:
    return tuple(Port(value.name, _value_type(value.type)) for value in values)


def _without_trailing_blanks(names: Iterable[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


class _Importer:
    """Converts protobuf messages under one set of opsets. The parser limits their nesting."""

    def __init__(self, weights: WeightReader, opsets: Mapping[str, int]) -> None:
        self._weights, self._opsets = weights, opsets

    def graph(self, proto: onnx.GraphProto, raw: RawData | None = None) -> Graph:
        weights, inputs, raw = self._weights, _ports(proto.input), raw or {}
        arrays = [(t.name, weights.dense(t, raw.get(n))) for n, t in enumerate(proto.initializer)]
        arrays += [(t.values.name, weights.sparse(t)) for t in proto.sparse_initializer]
        given = _distinct(port.name for port in inputs) | _distinct(name for name, _ in arrays)
        nodes = _in_running_order([self.node(node) for node in proto.node], given)
        return Graph(inputs, _ports(proto.output), nodes, dict(arrays), proto.name)

    def function(self, proto: onnx.FunctionProto) -> Function:
        inner = _Importer(self._weights, {**self._opsets, **_opsets(proto.opset_import)})
        nodes = _in_running_order([inner.node(node) for node in proto.node], _distinct(proto.input))
        inputs, outputs = tuple(map(Port, proto.input)), tuple(map(Port, proto.output))
        defaults = {default.name: inner.attribute(default) for default in proto.attribute_proto}
        body = _closed(Graph(inputs, outputs, nodes, name=proto.name))
        return Function(body, dict.fromkeys(proto.attribute) | defaults)

    def node(self, proto: onnx.NodeProto) -> Node:
        domain = _domain(proto.domain)
        if not all(isinstance(text, str) for text in (proto.op_type, domain)):
            raise FormatError(f"the operator of the node {proto.name!r} is not valid text")
        if domain not in self._opsets:
            raise FormatError(
                f"a {proto.op_type} node is in the domain {domain or 'ai.onnx'!r}, "
                "for which the model imports no opset"
            )
        inputs, outputs = map(_without_trailing_blanks, (proto.input, proto.output))
        attributes = {attribute.name: self.attribute(attribute) for attribute in proto.attribute}
        opset, names = self._opsets[domain], (proto.name, proto.overload, _module_of(proto))
        node = Node(proto.op_type, inputs, outputs, opset, attributes, domain, *names)
        if len(attributes) < len(proto.attribute):
            raise FormatError(f"{node.label} has two attributes of one name")
        schemas.check_form(node, proto)
        return node

    def attribute(self, proto: onnx.AttributeProto) -> Any:
        if proto.ref_attr_name:
            return Reference(proto.ref_attr_name)
        if proto.type == proto.UNDEFINED:
            raise FormatError(f"the attribute {proto.name!r} has no type")
        converters: dict[str, Any] = {
            "INT": int,
            "FLOAT": float,
            "STRING": _text,
            "TENSOR": self._weights.dense,
            "SPARSE_TENSOR": self._weights.sparse,
            "GRAPH": self.graph,
            "TYPE_PROTO": _value_type,
        }
        kind = onnx.AttributeProto.AttributeType.Name(proto.type)
        convert, value = converters[kind.removesuffix("S")], onnx.helper.get_attribute_value(proto)
        return tuple(map(convert, value)) if kind.endswith("S") else convert(value)


def _distinct(names: Iterable[str]) -> set[str]:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise FormatError(f"the value {name!r} is defined twice")
        seen.add(name)
    return seen


def _in_running_order(nodes: Sequence[Node], given: set[str]) -> tuple[Node, ...]:
    """The nodes, each after those that it reads, and otherwise in the order of the file."""
    made = _distinct([*given, *(name for node in nodes for name in node.outputs if name)]) - given
    readers, missing = defaultdict(list), []
    for position, node in enumerate(nodes):
        awaited = made.intersection(node.reads)
        missing.append(len(awaited))
        for name in awaited:
            readers[name].append(position)
    ready, order = [position for position, count in enumerate(missing) if not count], []
    while ready:
        order.append(node := nodes[heapq.heappop(ready)])
        for reader in (reader for name in node.outputs for reader in readers[name]):
            missing[reader] -= 1
            if not missing[reader]:
                heapq.heappush(ready, reader)
    for node, count in zip(nodes, missing, strict=True):
        if count:
            raise FormatError(f"the graph has a cycle, so {node.label} can never run")
    return tuple(order)


def check_structure(network: Network) -> None:
    """Hold a network that was not imported to what the import makes sure of."""
    for outermost in (network.graph, *(function.body for function in network.functions.values())):
        for graph in _closed(outermost).walk():
            given = _distinct(port.name for port in graph.inputs) | graph.initializers.keys()
            if _in_running_order(graph.nodes, given) != graph.nodes:
                raise FormatError("the nodes are not in an order in which they can run")


def _closed(graph: Graph) -> Graph:
    """`graph`, which has none around it, and so must define all that it reads."""
    for name in graph.captures:
        readers = (node.label for node in graph.nodes if name in node.reads)
        reader = next(readers, "the graph's output")
        raise FormatError(f"{reader} reads {name!r}, which no input, initializer or node defines")
    return graph
