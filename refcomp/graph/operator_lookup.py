"""How each node gets its meaning, and one report of all that has none."""

import inspect
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from refcomp.errors import ExprError, FormatError, UnsupportedError
from refcomp.graph.function_operators import attribute_defaults, body_version
from refcomp.graph.ir import Graph, Network, Node, ValueType
from refcomp.graph.schemas import newest_opset, schema_of
from refcomp.graph.values import Value, tensors_in
from refcomp.ir import dtypes
from refcomp.kernels import registry
from refcomp.kernels.operators import microsoft
from refcomp.te.tensor import Tensor

CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
DOMAINS = registry.STANDARD_DOMAINS


def has_usable_body(schema: OpSchema | None) -> bool:
    """Whether the standard defines the operator by a graph that refcomp can run."""
    return schema is not None and body_version(schema, schema.since_version) is not None


def definition_of(node: Node) -> registry.Definition | None:
    """The tensor expression of a node's operator, if it has one."""
    return registry.find(node.op_type, node.opset, node.domain)


def are_built_in(nodes: Sequence[Node]) -> bool:
    """Whether no node has a definition of a user's."""
    return all(map(registry.is_built_in, filter(None, map(definition_of, nodes))))


@cache
def _parameters(function: Callable[..., Any]) -> tuple[int, frozenset[str]]:
    """How many inputs a definition must be given, and the keywords that it takes."""
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    return sum(p.default is p.empty for p in positional), keywords


def attributes_for(node: Node, keywords: Collection[str]) -> dict[str, Any]:
    """The node's attributes, less those that have no keyword and only spell out their default."""
    schema = None if all(name in keywords for name in node.attributes) else schema_of(node)
    idle = microsoft.IDLE_ATTRIBUTES if node.domain == microsoft.DOMAIN else {}
    defaults = attribute_defaults(schema) if schema else idle
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in node.attributes.items()
        if name in keywords or name not in defaults or not np.array_equal(value, defaults[name])
    }


def place_of(nodes: Sequence[Node]) -> bytes:
    """Tells a chain of calls from every other. Names of nodes may repeat, but outputs do not."""
    return "".join(repr(node.outputs) for node in nodes).encode()


def apply_definition(
    definition: registry.Definition,
    node: Node,
    operands: Sequence[Value],
    callers: Sequence[Node] = (),
    draw: Tensor | None = None,
) -> tuple[Value, ...]:
    """The traced outputs of a node. The nodes that led to it, and `draw`, vary its noise."""
    required, keywords = _parameters(definition.function)
    attributes = attributes_for(node, keywords)
    if "num_outputs" in keywords:
        attributes.setdefault("num_outputs", len(node.outputs))
    if "seed" in keywords:
        attributes.setdefault("seed", zlib.crc32(place_of([*callers, node])))
    if "draw" in keywords and draw is not None:
        attributes.setdefault("draw", draw)
    results = definition.function(*operands, *[None] * (required - len(operands)), **attributes)
    results = results if isinstance(results, tuple) else (results,)
    for result in tensors_in(results):
        if not isinstance(result, Tensor):
            raise ExprError(f"its definition must return tensors, not {type(result).__name__}")
    return results


def _type_obstacle(declared: ValueType | None) -> str | None:
    while declared and declared.kind in ("sequence", "optional"):
        declared = declared.element
    if declared and declared.kind != "tensor":
        return f"{declared.kind} values are not supported"
    if declared and declared.dtype and declared.dtype not in dtypes.ALL:
        return f"{declared.dtype} tensors are not supported"
    return None


def _array_obstacle(array: Any) -> str | None:
    if not isinstance(array, np.ndarray):
        return None
    return _type_obstacle(ValueType(dtype="string" if array.dtype == object else array.dtype.name))


def _node_obstacle(node: Node) -> str | None:
    if node.domain in DOMAINS and node.opset > newest_opset(node.domain):
        return f"the installed onnx {onnx.__version__} ends at opset {newest_opset(node.domain)}"
    schema, definition = schema_of(node), definition_of(node)
    if definition is None and node.domain not in DOMAINS:
        return "the operator is not implemented; refcomp.kernels.operator can define it"
    # A definition may serve from an opset before the operator's first.
    if schema is None and (definition is None or onnx.defs.has(node.op_type, node.domain)):
        return "ONNX has no such operator at that opset"
    if definition is None:
        usable = node.op_type in CONTROL_FLOW or has_usable_body(schema)
        if not usable and registry.find(node.op_type):
            return "so old a version is not implemented; onnx.version_converter can update it"
        return None if usable else "the operator is not implemented"
    keywords = _parameters(definition.function)[1]
    if unread := sorted(attributes_for(node, keywords).keys() - keywords):
        return f"the attribute {', '.join(unread)} is not implemented"
    return next(filter(None, map(_array_obstacle, node.attributes.values())), None)


def _obstacles(graph: Graph, network: Network) -> Iterator[tuple[str, str]]:
    """Each cause for which the graph cannot run, and a place where it applies."""
    causes = {port.name: _type_obstacle(port.type) for port in (*graph.inputs, *graph.outputs)}
    causes |= {name: _array_obstacle(array) for name, array in graph.initializers.items()}
    causes = {name: cause for name, cause in causes.items() if cause}
    for node in graph.nodes:
        cause = None if node.operator in network.functions else _node_obstacle(node)
        touched = (causes.get(name) for name in (*node.inputs, *node.outputs))
        if cause := cause or next(filter(None, touched), None):
            yield cause, node.label
    yield from ((cause, f"the value {name!r}") for name, cause in causes.items() if cause)


def reachable_graphs(network: Network) -> list[Graph]:
    """The main graph, the functions that it leads to, and all their subgraphs."""
    graphs: list[Graph] = []
    calls: dict[str, set[str]] = {}
    pending = [""]
    while pending:
        if (name := pending.pop()) not in calls:
            inner = list((network.functions[name].body if name else network.graph).walk())
            calls[name] = {node.operator for graph in inner for node in graph.nodes}
            calls[name].intersection_update(network.functions)
            graphs += inner
            pending += sorted(calls[name])
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as error:
        raise FormatError(f"the function {error.args[1][0]} calls itself") from None
    return graphs


def check_support(network: Network) -> None:
    """Raise one UnsupportedError that lists everything in the model that cannot run."""
    places = defaultdict(list)
    for graph in reachable_graphs(network):
        for cause, place in _obstacles(graph, network):
            places[cause].append(place)
    if places:
        lines = [f"  {place}: {cause}" for cause in places for place in places[cause]]
        raise UnsupportedError("\n".join(["refcomp cannot run this model:", *lines]))
