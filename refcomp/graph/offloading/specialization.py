"""A graph for one signature of inputs: the type of each tensor, and constants in place of nodes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from refcomp import oracle, te
from refcomp.errors import UnsupportedError
from refcomp.graph import tracing
from refcomp.graph.ir import Graph, Network, Node, Port
from refcomp.graph.offloading.patterns import Operand
from refcomp.graph.values import Value, map_tensors
from refcomp.kernels.static import shape_of
from refcomp.te import PlaceholderOp, Tensor
from refcomp.te.sizes import NoExample, OpenSizes
from refcomp.te.tensor import dependency_order


def specialize(network: Network, inputs: Mapping[str, Value]) -> tuple[Graph, dict[str, Operand]]:
    """The graph without the nodes that are constant or dead, and its tensors of known type.

    A type is unknown from a node on whose shape is decided by data, or by a loop.
    """
    graph = network.graph
    values = {name: te.constant(array, name) for name, array in graph.initializers.items()}
    for name, value in inputs.items():
        values[name] = map_tensors(partial(_placeholder, name), value)
    for node in graph.nodes:
        if all(name in values for name in node.reads):
            values |= _results(node, {name: values[name] for name in node.reads}, network)

    operands = {
        name: Operand(name, x.dtype, shape_of(x), getattr(x.op, "value", None))
        for name, x in values.items()
        if isinstance(x, Tensor)
    }
    constants = {name: x.constant for name, x in operands.items() if x.constant is not None}
    needed, kept = {port.name for port in graph.outputs}, []
    for node in reversed(graph.nodes):
        if any(name in needed and name not in constants for name in node.outputs):
            kept.append(node)
            needed.update(node.reads)
    made = {name for node in kept for name in node.outputs}
    initializers = {name: x for name, x in constants.items() if name in needed and name not in made}
    return replace(graph, nodes=tuple(kept[::-1]), initializers=initializers), operands


def _placeholder(name: str, array: Value) -> Tensor:
    return te.placeholder(array.shape, array.dtype, name)


def _results(node: Node, operands: dict[str, Value], network: Network) -> dict[str, Value]:
    """Each result as a constant or a new placeholder; none if they depend on what is fed."""
    names = [name for name in node.outputs if name]
    sizes = OpenSizes()
    tracer = tracing.Tracer(network.functions, sizes, {})
    with suppress(NoExample), sizes.active():
        results = tracer.graph(Graph((), tuple(map(Port, names)), (node,)), tracing.Frame(operands))
        if not sizes.events:
            return dict(zip(names, map_tensors(_settled, results), strict=True))
    return {}


def _settled(tensor: Tensor) -> Tensor:
    if all(type(op) is not PlaceholderOp for op in dependency_order([tensor.op])):
        try:
            return te.constant(oracle.evaluate(tensor, {}), tensor.name)
        except UnsupportedError:  # an extern that has no reference
            pass
    return te.placeholder(tensor.shape, tensor.dtype, tensor.name)
