"""A model in a few lines: its inputs, outputs, operators, parameters and arithmetic."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from refcomp.compiler.trace import Loop, SizeRead
from refcomp.errors import RefcompError, UnsupportedError
from refcomp.graph import tracing
from refcomp.graph.example_inputs import assumed_shapes, example_inputs
from refcomp.graph.input_checks import blank_inputs, with_shapes
from refcomp.graph.ir import Graph, Network, Port
from refcomp.graph.network_trace import request_for, trace_network
from refcomp.graph.offloading.backends import OffloadBackend
from refcomp.graph.offloading.partitioning import partition
from refcomp.graph.operator_lookup import check_support, reachable_graphs
from refcomp.graph.tables import table
from refcomp.te import ComputeOp, Tensor
from refcomp.te.flops import count_flops
from refcomp.te.tensor import dependency_order


def summarize(network: Network, backends: Sequence[OffloadBackend] = ()) -> str:
    """The text of `refcomp summary`. A model that cannot run has one too, which says why."""
    graph, graphs = network.graph, reachable_graphs(network)
    counts = Counter(node.operator for inner in graphs for node in inner.nodes)
    opsets = sorted({(node.domain, node.opset) for node in graph.nodes})
    weights = [array for inner in graphs for array in inner.initializers.values()]
    flops, verdict = _arithmetic(network)
    rows = [
        (name, f"{n:,}", f"{flops[name]:,}" if flops[name] else "") for name, n in counts.items()
    ]
    rows.sort(key=lambda row: (-flops[row[0]], -counts[row[0]], row[0]))
    versions = ", ".join(f"{domain} opset {version}".lstrip() for domain, version in opsets)
    return "\n".join(
        [
            "Inputs",
            *table([_port_row(port) for port in graph.required_inputs], "<<"),
            "Outputs",
            *table([_port_row(port) for port in graph.outputs], "<<"),
            f"Operators ({versions or 'none'})",
            *table([("", "nodes", "FLOPs"), *rows], "<>>"),
            f"Nodes: {counts.total():,}",
            f"Parameters: {_sizes(weights)}",
            verdict,
            *(_offloading(network, backends) if backends else ()),
        ]
    )


def _offloading(network: Network, backends: Sequence[OffloadBackend]) -> list[str]:
    """Who runs what, and why refcomp keeps each of its nodes."""
    try:
        check_support(network)
        found = partition(network, example_inputs(network.graph, {}, seed=0), backends)
    except RefcompError as error:
        return [f"Regions: unknown; {str(error).splitlines()[0]}"]
    regions = []
    for region in found.regions:
        counts = Counter(
            " + ".join(node.operator for node in composite.nodes) for composite in region.composites
        )
        regions.append((region.name, ", ".join(f"{n} x {name}" for name, n in counts.items())))
    folded = len(network.graph.nodes) - len(found.graph.nodes)
    return [
        f"Regions: {len(regions)}",
        *table(regions, "<<"),
        f"Left to refcomp: {len(found.reasons)}" + f", besides {folded} folded away" * bool(folded),
        *(f"  {node.label}: {reason}" for node, reason in found.reasons.items()),
    ]


def _port_row(port: Port) -> tuple[str, str]:
    return port.name, str(port.type or "any type")


def _sizes(weights: Sequence[NDArray[Any]]) -> str:
    elements, size = sum(w.size for w in weights), sum(w.nbytes for w in weights)
    return f"{elements:,} in {len(weights):,} tensors, {size / 1e6:,.1f} MB"


def _arithmetic(network: Network) -> tuple[Counter[str], str]:
    """The FLOPs of each operator in one run, and a line on their total."""
    try:
        check_support(network)
    except UnsupportedError as error:
        return Counter(), str(error)
    assumed = assumed_shapes(network.graph)
    graph = with_shapes(network.graph, assumed)
    shapes = " ".join(f"{name}:{list(shape)}" for name, shape in assumed.items())
    assuming = f", assuming {shapes}" if assumed else ""
    try:
        if (blanks := blank_inputs(graph)) is None:
            return Counter(), "FLOPs: unknown, since the shapes of the inputs are"
        trace = trace_network(replace(network, graph=graph), request_for(blanks, are_blank=True))
    except RefcompError as error:
        return Counter(), f"FLOPs: unknown{assuming}; {error}"
    flops = _flops_by_operator(graph, trace.outputs)
    reads = (event.key.rpartition(" #")[0] for event in trace.events if isinstance(event, SizeRead))
    label = next(reads, None)
    rest = f", and more that data decides, from {label} on" if label else ""
    loops = ", with one turn of each loop" * any(isinstance(e, Loop) for e in trace.events)
    return flops, f"FLOPs: {flops.total():,}{assuming}{loops}{rest}"


def _flops_by_operator(graph: Graph, outputs: Iterable[Tensor]) -> Counter[str]:
    operators = {node.label: node.operator for node in graph.nodes}
    flops: Counter[str] = Counter()
    for op in dependency_order(tensor.op for tensor in outputs):
        if isinstance(op, ComputeOp) and not any(axis.extent.vars for axis in op.axis):
            flops[operators.get(tracing.outermost(op.attrs.get("node", "")), "")] += count_flops(op)
    return flops
