"""Writes the steps of a Plan: each event of a trace, after the kernels that it needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from refcomp.compiler import trace as events
from refcomp.compiler.arena import place_tensors
from refcomp.compiler.passes.fusion import reshaped_source
from refcomp.compiler.pipeline import Layer, graph_passes, layers_of, scheduled_layer
from refcomp.compiler.trace import Trace
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Call
from refcomp.kernels.scheduling.scheduler import machine_for
from refcomp.lowering.target import Target
from refcomp.runtime.garbage_collector import sweeper
from refcomp.runtime.plans import (
    Append,
    Branch,
    Copy,
    Entry,
    KernelCall,
    Loop,
    Output,
    Plan,
    Read,
    Reserve,
    StateSlot,
    Step,
    Steps,
    as_node,
    as_size,
    assigned_in,
    output_names,
)
from refcomp.runtime.progress import Report, silent
from refcomp.te import Operation, Tensor
from refcomp.te.tensor import ConstantOp, dependency_order

PassWatch = Callable[[str, Sequence[Tensor]], object]


def plan_trace(
    trace: Trace,
    target: str | Target = "numba",
    strict: bool = False,
    watch: PassWatch | None = None,
    report: Report = silent,
) -> Plan:
    """All but the code: each call's symbol is the key of its workload.

    `watch` is shown what has become of the trace's `outputs` after each pass.
    """
    machine, outputs = machine_for(target), trace.outputs
    if trace.schedule:
        unchanged = {tensor: tensor for tensor in outputs}
        return _Planner(trace, unchanged, scheduled_layer(outputs, trace.schedule)).plan()
    sweep, is_straight = sweeper(), all(isinstance(event, Guard) for event in trace.events)
    for name, graph_pass in graph_passes(machine, strict, is_straight).items():
        report(f"Compiling: {name}")
        outputs = graph_pass(outputs)
        if watch:
            watch(name, outputs)
        sweep()
    # An output that only reshapes another tensor is that tensor's memory, unless that is state.
    changing = {tensor for carried in trace.state for tensor in (carried.given, *carried.views)}
    found = ((tensor, reshaped_source(tensor.op)) for tensor in outputs)
    sources = [source if source and source not in changing else own for own, source in found]
    is_result = set(trace.results).difference(events.needed_by(trace.events)).__contains__
    triples = zip(trace.outputs, outputs, sources, strict=True)
    new = {old: source if is_result(old) else tensor for old, tensor, source in triples}
    return _Planner(trace, new, layers_of([*new.values()], machine)).plan()


class _Planner:
    """`new` has what the passes made of each of the trace's outputs."""

    def __init__(
        self, trace: Trace, new: Mapping[Tensor, Tensor], layers: Mapping[Operation, Layer]
    ) -> None:
        self._trace, self._new, self._layers = trace, new, layers
        self._positions = {op: position for position, op in enumerate(layers)}
        self._taken = {*trace.names, *(tensor.name for tensor in trace.inputs)}
        self._held = {tensor: _entry(tensor.name, tensor) for tensor in trace.inputs}
        self._params: dict[Tensor, Entry] = {}
        self._computed: dict[Tensor, Entry] = {}  # by the steps that are sure to have run
        self._calls, self._slots = 0, dict[Tensor, StateSlot]()
        for carried in trace.state:
            entry = self._held[carried.given]
            self._slots[carried.given] = StateSlot(
                entry, carried.result, carried.axis, carried.capacity
            )
            for view in carried.views:
                self._held[view] = replace(_entry(entry.name, view), offset=0, arena=entry)

    def plan(self) -> Plan:
        trace, results = self._trace, [self._new[tensor] for tensor in self._trace.results]
        steps = self._block([*trace.events, events.Compute(tuple(trace.results))], is_sure=True)
        names = trace.names or [f"output{number}" for number in range(len(results))]
        outputs = [
            Output(_entry(name, tensor), self._entry_of(source))
            for name, tensor, source in zip(names, trace.results, results, strict=True)
        ]
        state = tuple(self._slots.values())
        steps += _replacing({s.entry: outputs[s.output].source for s in state if s.axis is None})
        for carried, slot in zip(trace.state, state, strict=True):
            entry = replace(outputs[slot.output].entry, shape=(*map(as_size, carried.extents),))
            outputs[slot.output] = Output(entry, slot.entry)
        weights = {entry.name: t.op.value for t, entry in self._params.items()}  # type: ignore[attr-defined]
        inputs, params = tuple(map(self._entry_of, trace.inputs)), tuple(self._params.values())
        plan = Plan(inputs, params, steps, tuple(outputs), weights, trace.nesting, state)
        return place_tensors(plan)

    def _block(self, block: Sequence[Any], is_sure: bool = False) -> Steps:
        before, steps = self._computed, list[Step]()
        self._computed = before if is_sure else dict(before)
        for event in block:
            if isinstance(event, Guard):
                _insert_early(event, steps)
            else:
                steps += self._steps(event)
        self._computed = before
        return tuple(steps)

    def _steps(self, event: Any) -> list[Step]:
        match event:
            case events.Compute(tensors):
                return self._calls_for(tensors)
            case events.SizeRead(var, tensor, position, key):
                calls = self._calls_for([tensor])
                return [*calls, Read(var, self._entry_of(self._new[tensor]), position, key)]
            case events.Fill(tensor, target, row):
                calls, source = self._calls_for([tensor]), self._entry_of(self._new[tensor])
                entry = self._held.setdefault(target, _entry(self._unused(target.name), target))
                start = 0 if row is None else Call("mul", row, as_node(source.size))
                end = Call("add", as_node(start), as_node(source.size)) if start else source.size
                return [*calls, Reserve(((entry, end),), bool(start)), Copy(source, entry, start)]
            case events.AppendRows(tensor, target, start):
                calls, source = self._calls_for([tensor]), self._entry_of(self._new[tensor])
                return [*calls, Append(source, self._slots[target], as_size(start))]
            case Branch(condition, body, orelse):
                return [Branch(condition, self._block(body), self._block(orelse))]
            case Loop(condition, body):
                return [Loop(condition, self._block(body))]
        return [event]

    def _calls_for(self, tensors: Sequence[Tensor]) -> list[Step]:
        def missing(candidates: Sequence[Tensor]) -> list[Tensor]:
            return [t for t in candidates if t.op in self._layers and t not in self._computed]

        roots = [tensor.op for tensor in missing([self._new[tensor] for tensor in tensors])]
        order = dependency_order(roots, lambda op: missing(self._layers[op].inputs))
        layers = (self._layers[op] for op in sorted(order, key=self._positions.__getitem__))
        return [*map(self._call, dict.fromkeys(layers))]

    def _call(self, layer: Layer) -> KernelCall:
        name, read = self._unused(f"{self._calls}_{layer.name}"), layer.inputs
        inputs = tuple(map(self._entry_of, read))
        outputs = tuple(map(_entry, output_names(name, len(layer.outputs)), layer.outputs))
        self._computed.update(zip(layer.outputs, outputs, strict=True))
        self._calls += 1
        workload = layer.workload
        return KernelCall(
            name, workload.key, inputs, outputs, layer.label, (), workload.sizes, layer
        )

    def _entry_of(self, tensor: Tensor) -> Entry:
        if not isinstance(tensor.op, ConstantOp):
            return self._computed.get(tensor) or self._held[tensor]
        if tensor not in self._params:
            self._params[tensor] = _entry(self._unused(f"p{len(self._params)}"), tensor)
        return self._params[tensor]

    def _unused(self, name: str) -> str:
        return self._unused(f"{name}_") if name in self._taken else name


def _entry(name: str, tensor: Tensor) -> Entry:
    return Entry(name, tensor.dtype, tuple(map(as_size, tensor.extents)))


def _replacing(sources: Mapping[Entry, Entry]) -> Steps:
    """Each of these parts of the state gets its source's value. Only the first step can fail."""
    room = Reserve(tuple((entry, source.size) for entry, source in sources.items()), grows=True)
    return (room, *(Copy(source, entry) for entry, source in sources.items())) if sources else ()


def _insert_early(guard: Guard, steps: list[Step]) -> None:
    """A guard is tested as soon as its sizes are known, so that no work is wasted."""
    position, variables = len(steps), guard.condition.vars
    while variables and position and variables.isdisjoint(assigned_in((steps[position - 1],))):
        position -= 1
    while position < len(steps) and isinstance(steps[position], Guard):
        position += 1
    steps.insert(position, guard)
