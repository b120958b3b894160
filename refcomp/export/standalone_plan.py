"""From a network to the one plan that serves it outside this process, where nothing can compile.

There is no example to trace with. So open sizes that must broadcast are taken to be equal, and
what needs the value of an open size is refused.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from numpy.typing import NDArray

from refcomp.compiler.planner import plan_trace
from refcomp.compiler.trace import SizeRead, Trace
from refcomp.errors import UnsupportedError
from refcomp.graph.declarations import contradictions, warn_of
from refcomp.graph.input_checks import blank_inputs, with_shapes
from refcomp.graph.ir import Graph, Network, Port, ValueType
from refcomp.graph.network_trace import NeedsExample, request_for, trace_network
from refcomp.graph.offloading.backends import OffloadBackend
from refcomp.graph.offloading.partitioning import partition
from refcomp.graph.operator_lookup import check_support
from refcomp.graph.state import StatePairs, with_state
from refcomp.ir.dtypes import MAX_SIZE
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Call, Const, Var
from refcomp.lowering.target import Target
from refcomp.runtime.plans import Plan, assigned_in, walk_steps
from refcomp.te.tensor import PlaceholderOp, dependency_order

_STILL_RUNS = "such a model runs in process, through refcomp.backend, but cannot be exported"
_FIX_IT = "with shape_dict or --input-shapes"
_NEVER_WEIGHTS = ("int64", "bool")  # these are shapes, indices and masks
_LIKELY_SIZE = 64

Arrays = dict[str, NDArray[Any]]


def plan_model(
    network: Network,
    target: Target,
    strict: bool,
    omit_weights: bool = False,
    state: StatePairs | None = None,
) -> Plan:
    """Trace and plan `network`, or raise UnsupportedError naming what stands in the way."""
    check_support(network)
    graph = network.graph
    blanks = likely_inputs(graph)
    weights = {
        name: array
        for name, array in graph.initializers.items()
        if omit_weights and array.dtype.name not in _NEVER_WEIGHTS and name in graph.last_use
    }
    listed = {port.name: weights[port.name].shape for port in graph.inputs if port.name in weights}
    network = replace(network, graph=with_shapes(graph, listed))
    trace = _traced(network, blanks, weights)
    for port, held in zip(graph.outputs, trace.nesting or (), strict=False):
        if not isinstance(held, int):
            makers = (f" of {node.label}" for node in graph.nodes if port.name in node.outputs)
            raise UnsupportedError(
                f"the output {port.name!r}{next(makers, '')} is not a tensor; {_STILL_RUNS}"
            )
    plan = plan_trace(with_state(trace, graph, state or {}), target, strict)
    given, omitted = plan.inputs[: len(blanks)], plan.inputs[len(blanks) :]
    plan = replace(plan, inputs=given, params=(*omitted, *plan.params))
    if plan.has_fixed_shapes:
        warn_of(contradictions(graph, blanks, trace.results), set())
    _name_sizes(plan, graph)
    fits = (Guard(Call("le", var, Const(MAX_SIZE)), "") for var in plan.bindings)
    return replace(plan, steps=(*fits, *plan.steps))


def _traced(network: Network, blanks: Arrays, weights: Arrays) -> Trace:
    """The trace that takes as inputs, after `blanks`, all the `weights` that can stay unknown."""
    while True:
        try:
            trace = trace_network(network, request_for(blanks | weights, True), has_sizes=False)
        except NeedsExample as error:
            if not (kept := weights.keys() & error.inputs):
                raise
        else:
            if not (kept := _deciding_shapes(trace, weights)):
                return trace
        weights = {name: array for name, array in weights.items() if name not in kept}


def _deciding_shapes(trace: Trace, weights: Arrays) -> set[str]:
    """What decides a shape with no help from an input, as Resize's scales do, is not a weight."""
    found: set[str] = set()
    for event in walk_steps(tuple(trace.events)) if weights else ():
        if isinstance(event, SizeRead):
            behind = dependency_order([event.tensor.op])
            needed = {op.name for op in behind if type(op) is PlaceholderOp}
            found |= needed if needed <= weights.keys() else set()
    return found


def _name_sizes(plan: Plan, graph: Graph) -> None:
    """Give each size a name of its own, which is the model's wherever that has one."""
    declared = {p.name: p.type.shape or () for p in (*graph.outputs, *graph.inputs) if p.type}
    names: dict[Var, str] = {}
    for entry in (*plan.inputs, *(entry for entry, _ in plan.outputs)):
        for size, name in zip(entry.shape, declared.get(entry.name, ()), strict=False):
            is_word = isinstance(name, str) and name.isidentifier() and name not in names.values()
            if isinstance(size, Var) and is_word:
                names.setdefault(size, str(name))
    for var in sorted({*plan.bindings, *assigned_in(plan.steps)}, key=lambda var: var.serial):
        stem, taken = re.sub(r"\W", "_", var.name), set(names.values())
        options = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        var.name = names.setdefault(var, next(name for name in options if name not in taken))


def calling_python(label: str) -> UnsupportedError:
    return UnsupportedError(f"{label} calls Python or another runtime; {_STILL_RUNS}")


def refuse_regions(network: Network, backends: Sequence[OffloadBackend]) -> None:
    """What another back end runs cannot leave the process."""
    for region in partition(network, likely_inputs(network.graph), backends).regions:
        raise calling_python(region.nodes[0].label)


def likely_inputs(graph: Graph) -> Arrays:
    """A blank for each input. Its open sizes are those that schedules should suit best."""
    types: dict[str, ValueType] = {}
    for port in graph.required_inputs:
        if not port.type or port.type.kind != "tensor" or not port.type.dtype:
            raise _refused(graph, port, f"is not a tensor of one dtype; {_STILL_RUNS}")
        if port.type.shape is None:
            raise _refused(graph, port, f"has no known rank; give its shape {_FIX_IT}")
        types[port.name] = port.type
    # An open size that leads large items is a batch, which is most often 1.
    shapes = {name: declared.shape or () for name, declared in types.items()}
    batches = {
        s[0] or (name, 0)
        for name, s in shapes.items()
        if len(s) > 2 or (len(s) == 2 and not isinstance(s[1], int))
    }

    def likely(name: str) -> Port:
        shape = (
            n if isinstance(n, int) else 1 if (n or (name, axis)) in batches else _LIKELY_SIZE
            for axis, n in enumerate(shapes[name])
        )
        return Port(name, replace(types[name], shape=tuple(shape)))

    return blank_inputs(replace(graph, inputs=tuple(map(likely, types)))) or {}


def fixed_inputs(graph: Graph, format_name: str) -> Arrays:
    """A blank for each input, or an error that names one whose shape is open."""
    blanks = likely_inputs(graph)
    for port in graph.required_inputs:
        if port.type and port.type.fixed_shape is None:
            reason = f"has no fixed shape, which {format_name} needs; fix it {_FIX_IT}"
            raise _refused(graph, port, reason)
    return blanks


def _refused(graph: Graph, port: Port, reason: str) -> UnsupportedError:
    readers = (f", which {node.label} reads," for node in graph.nodes if port.name in node.reads)
    described = f"{port.name!r} ({port.type or 'any type'})"
    return UnsupportedError(f"the input {described}{next(readers, '')} {reason}")
