"""The plan of a package or a library as text, in the oldest version that can hold it.

Version 1 is `graph_json`, which TVM's tools also read. Version 2 is `plan_json`, and
version 3 the same with state.
"""

import json
from collections.abc import Iterator

from refcomp.ir.dtypes import MAX_SIZE
from refcomp.ir.guards import Guard
from refcomp.ir.nodes import Node
from refcomp.runtime.formats.documents import reading
from refcomp.runtime.formats.graph_json import from_graph_json, to_graph_json
from refcomp.runtime.formats.plan_json import from_document, to_document
from refcomp.runtime.plans import (
    Append,
    Assign,
    Branch,
    Copy,
    Entry,
    KernelCall,
    Loop,
    Plan,
    Read,
    Reserve,
    Size,
    Step,
    walk_steps,
)

_MOST_DIMENSIONS = 64


def to_text(plan: Plan) -> tuple[int, str]:
    """The version, and the text."""
    if plan.is_fixed:
        return 1, to_graph_json(plan)
    return 3 if plan.state else 2, json.dumps(to_document(plan), separators=(",", ":")) + "\n"


def from_text(version: int, text: str | bytes) -> Plan:
    """The inverse of `to_text`. A plan whose parts do not fit together is a FormatError."""
    if version == 1:
        return from_graph_json(text)
    with reading("the plan"):
        plan = from_document(json.loads(text))
        for fault in _faults(plan):
            raise ValueError(fault)
    return plan


def _faults(plan: Plan) -> Iterator[str]:
    given, sources = (*plan.inputs, *plan.params), [source for _, source in plan.outputs]
    if plan.nesting is not None:
        yield "its outputs are not tensors"
    for entry in (*given, *sources):
        if entry.offset is not None:
            yield f"{entry.name!r} must have memory of its own"
    for entry in (*given, *(entry for entry, _ in plan.outputs)):
        numbers = [size for size in entry.shape if isinstance(size, int)]
        is_open_param = len(numbers) < len(entry.shape) and entry in plan.params
        is_impossible = not all(0 <= size <= MAX_SIZE for size in numbers)
        if is_open_param or is_impossible or len(entry.shape) > _MOST_DIMENSIONS:
            yield f"{entry.name!r} has an impossible shape"
    for entry, source in plan.outputs:
        if entry.dtype != source.dtype:
            yield f"the output {entry.name!r} does not fit {source.name!r}"
    yield from _state_faults(plan)

    variables, homes = set(plan.bindings), {entry.home for entry in given}
    variables.update(slot.capacity for slot in plan.state if slot.capacity)

    def unknown(*uses: Entry | Size) -> Iterator[str]:
        for use in uses:
            if isinstance(use, Entry):
                if use.home not in homes:
                    yield f"no memory is reserved for {use.name!r}"
                yield from unknown(use.offset or 0)
            elif isinstance(use, Node) and not use.vars <= variables:
                yield f"the size {min(var.name for var in use.vars - variables)} has no value"

    yield from unknown(*(size for entry in plan.inputs for size in entry.shape))
    for step in walk_steps(plan.steps):
        if isinstance(step, Reserve):
            homes.update(home for home, _ in step.blocks)
        yield from unknown(*_uses(step))
        match step:
            case KernelCall(name, outputs=()):
                yield f"the call {name!r} has no output"
            case Read(var, entry, position):
                variables.add(var)
                if entry.dtype != "int64" or position < 0:
                    yield f"{entry.name!r} does not hold the size {var.name}"
            case Assign(values):
                variables.update(var for var, _ in values)
    yield from unknown(*sources, *(size for entry, _ in plan.outputs for size in entry.shape))


def _state_faults(plan: Plan) -> Iterator[str]:
    outputs = dict(enumerate(plan.outputs))
    for entry, number, axis, _ in plan.state:
        result, source = outputs.get(number, (entry, None))
        is_paired = entry in plan.inputs and source is entry
        rank = len(entry.shape)
        if not is_paired or len(result.shape) != rank or axis not in (None, *range(rank)):
            yield f"the state {entry.name!r} does not fit its output"
    for step in walk_steps(plan.steps):
        if isinstance(step, Append) and (
            step.slot.axis is None or len(step.source.shape) != len(step.slot.entry.shape)
        ):
            yield f"{step.source.name!r} cannot be appended to {step.slot.entry.name!r}"


def _uses(step: Step) -> list[Entry | Size]:
    match step:
        case KernelCall(_, _, inputs, outputs):
            return [*inputs, *outputs, *step.sizes]
        case Reserve(blocks):
            return [size for _, size in blocks]
        case Read(_, entry):
            return [entry]
        case Assign(values):
            return [value for _, value in values]
        case Copy(source, target, start):
            return [source, target, start, source.size]
        case Append(source, _, start):
            return [source, start, source.size]
        case Guard(condition) | Branch(condition) | Loop(condition):
            return [condition]
