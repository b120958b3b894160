"""From a network to the plan of a model that can leave the process: fixed shapes, one path."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import Read
from refcomp.errors import UnsupportedError
from refcomp.graph.declarations import contradictions, warn_of
from refcomp.graph.feeds import blank_inputs
from refcomp.graph.ir import Graph, Network
from refcomp.graph.offloading.backends import Backend
from refcomp.graph.offloading.partitioning import partition
from refcomp.graph.support import check_support
from refcomp.graph.traces import request_for, trace_network
from refcomp.lowering.target import Target
from refcomp.runtime.plans import Plan
from refcomp.te.tensor import PlaceholderOp, dependency_order

_STILL_RUNS = "such a model runs in process, through refcomp.backend, but cannot be exported"
_NEVER_WEIGHTS = ("int64", "bool")  # these are shapes, indices and masks


def plan_model(network: Network, target: Target, strict: bool, omit_weights: bool = False) -> Plan:
    """Trace and plan `network`, or raise UnsupportedError naming what cannot be fixed now."""
    check_support(network)
    graph = network.graph
    blanks = fixed_inputs(graph)
    weights = {
        name: array
        for name, array in graph.initializers.items()
        if omit_weights and array.dtype.name not in _NEVER_WEIGHTS and name in graph.last_use
    }
    while True:
        trace = trace_network(network, request_for(blanks | weights, are_blank=True))
        if not (reads := [event for event in trace.events if isinstance(event, Read)]):
            break
        # What decides a shape, such as the scales of a Resize, is not a weight after all.
        behind = dependency_order([reads[0].tensor.op])
        needed = {op.name for op in behind if type(op) is PlaceholderOp}
        if not needed or not needed <= weights.keys():
            break
        weights = {name: array for name, array in weights.items() if name not in needed}
    if trace.events:
        raise UnsupportedError(f"it loops, branches or makes a shape at run time; {_STILL_RUNS}")
    if trace.nesting:
        raise UnsupportedError(f"it gives an output that is not a tensor; {_STILL_RUNS}")
    warn_of(contradictions(graph, blanks, trace.results), set())
    plan = plan_trace(trace, target, strict)
    given, omitted = plan.inputs[: len(blanks)], plan.inputs[len(blanks) :]
    return replace(plan, inputs=given, params=(*omitted, *plan.params))


def calling_python(label: str) -> UnsupportedError:
    return UnsupportedError(f"{label} calls Python or another runtime; {_STILL_RUNS}")


def refuse_regions(network: Network, backends: Sequence[Backend]) -> None:
    """What another back end runs cannot leave the process."""
    for region in partition(network, fixed_inputs(network.graph), backends).regions:
        raise calling_python(region.nodes[0].label)


def fixed_inputs(graph: Graph) -> dict[str, NDArray[Any]]:
    """A blank for each input, or an error that names one whose shape is open."""
    blanks: dict[str, NDArray[Any]] = {}
    for port in graph.required_inputs:
        if (blank := blank_inputs(replace(graph, inputs=(port,)))) is None:
            is_tensor = port.type and port.type.kind == "tensor" and port.type.dtype
            remedy = "fix it with shape_dict or --input-shapes" if is_tensor else _STILL_RUNS
            readers = (
                f", which {node.label} reads," for node in graph.nodes if port.name in node.reads
            )
            raise UnsupportedError(
                f"the input {port.name!r} ({port.type or 'any type'}){next(readers, '')} "
                f"has no fixed shape; {remedy}"
            )
        blanks |= blank
    return blanks
