"""Simpler variants of a case, the boldest first. The shrinker finds out which are valid."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice
from typing import Any

import numpy as np
from onnx.defs import OpSchema

from refcomp.conformance.case import Case, assemble, single_calls
from refcomp.conformance.simpler_subgraphs import simpler_bodies
from refcomp.conformance.subgraphs import Dissection
from refcomp.graph.ir import Node
from refcomp.graph.schemas import schema_of
from refcomp.ir import dtypes

# Making a case takes time and may fail, so a variant is a function that makes one.
Variant = Callable[[], Case]
Place = tuple[str, int]  # an axis of an operand

_MOST_PAIRS = 12
_PLAINER: tuple[Callable[[Any], Any], ...] = (
    np.ones_like,
    lambda x: np.where(np.isnan(x), 1, x),
    lambda x: np.where(np.isinf(x), 1, x),
    lambda x: np.copysign(np.ceil(np.abs(x)), x),  # a scale must not become zero
)


def with_fewer_calls(case: Case) -> Iterator[Variant]:
    """Each call alone, all but one, and all at the shapes of the first."""
    calls = case.calls
    if len(calls) < 2:
        return
    yield from (partial(_rebuilt, case, [inputs]) for inputs in calls)
    if len(calls) > 2:
        yield from (partial(_rebuilt, case, calls[:n] + calls[n + 1 :]) for n in range(len(calls)))
    first = _arrays(calls[0])
    resized = [{name: np.resize(c[name], x.shape) for name, x in first.items()} for c in calls]
    if all(
        x.dtype.kind == "f" or x.shape == c[name].shape for c in calls for name, x in first.items()
    ):
        yield partial(_rebuilt, case, resized)  # other integers might be indices out of range


def with_fewer_nodes(case: Case) -> Iterator[Variant]:
    """Each node alone, a subgraph for its node, all but a run of nodes, all with fewer outputs."""
    nodes, outputs = case.graph.nodes, [port.name for port in case.graph.outputs]
    if len(nodes) < 2 and not any(node.subgraphs for node in nodes):
        return
    whole = Dissection(case)
    yield from (partial(whole.cut, [node]) for node in nodes)
    for position, node in enumerate(nodes):
        for changed, values in simpler_bodies(node, whole.values):
            others = (*nodes[:position], *changed, *nodes[position + 1 :])
            yield partial(_with_body, case, others, values)
    if len(nodes) < 2:
        return
    for length in dict.fromkeys((len(nodes) // 2, max(len(nodes) // 4, 1), 1)):
        for start in reversed(range(0, len(nodes), length)):
            yield partial(whole.cut, nodes[:start] + nodes[start + length :], outputs)
    if any(name in node.reads for node in nodes for name in outputs):
        yield partial(whole.cut, nodes)


def _with_body(case: Case, nodes: Sequence[Node], values: Mapping[str, Any]) -> Case:
    """Its outputs are whatever the nodes leave unread."""
    read = {name for node in nodes for name in node.reads}
    kept = {port.name for port in case.graph.outputs}
    outputs = [n for node in nodes for n in node.outputs if n and (n in kept or n not in read)]
    constants = {*case.graph.initializers, *values}
    return assemble(nodes, outputs, {**case.operands, **values}, constants, case.dtype, case.later)


def with_fewer_options(case: Case) -> Iterator[Variant]:
    """Without one of a node's optional attributes, inputs or outputs; or in float32."""
    nodes = case.graph.nodes
    for position, node in enumerate(nodes):
        for plainer in _plainer(node):
            others = (*nodes[:position], plainer, *nodes[position + 1 :])
            yield partial(_rebuilt, case, case.calls, others)
    if case.dtype != "float32":
        single = replace(case, dtype="float32")
        yield partial(_changed, single, _data(case), lambda name, x: x.astype("float32"))


def optional_parts(node: Node) -> tuple[list[str], dict[int, str]]:
    """The attributes that a node could do without, and such inputs' names by position."""
    if (schema := schema_of(node)) is None:
        return [], {}
    attributes = [name for name in node.attributes if not schema.attributes[name].required]
    formals = enumerate(zip(schema.inputs, node.inputs, strict=False))
    optional = OpSchema.FormalParameterOption.Optional
    return attributes, {n: f.name for n, (f, given) in formals if given and f.option == optional}


def _plainer(node: Node) -> Iterator[Node]:
    attributes, inputs = optional_parts(node)
    for name in attributes:
        yield replace(node, attributes={k: v for k, v in node.attributes.items() if k != name})
    if node.inputs:
        yield replace(node, inputs=node.inputs[:-1])
    for n in inputs.keys() - {len(node.inputs) - 1}:
        yield replace(node, inputs=(*node.inputs[:n], "", *node.inputs[n + 1 :]))
    if len(node.outputs) > 1:
        yield replace(node, outputs=node.outputs[:-1])


def with_smaller_shapes(case: Case) -> Iterator[Variant]:
    """With part of some axes of one length, or without an axis of length 1.

    A long axis is halved, and then loses ever smaller parts. Each is a power of two, which keeps
    what is left over after whole vectors or tiles.
    """
    calls, data = [_arrays(call.operands) for call in single_calls(case)], _data(case)
    places: dict[int, list[Place]] = {}
    for name, x in calls[0].items():
        if name in case.inputs or name in data:
            for axis in range(-x.ndim, 0):
                for size in {arrays[name].shape[axis] for arrays in calls}:
                    places.setdefault(size, []).append((name, axis))
    for size in sorted(places.keys() - {0, 1}, reverse=True):
        shorter = (size - 2**power for power in range(size.bit_length()))
        lengths = {1, 2, 3, size // 2, (size + 1) // 2, *shorter} & set(range(1, size))
        for length in sorted(lengths):
            for group in _groups(places[size]):
                for start in (0, size - length):
                    yield partial(_sliced, case, group, size, np.arange(start, start + length))
    for group in _groups(places.get(1, [])):
        if len({name for name, _ in group}) == len(group):
            yield partial(_sliced, case, group, 1, 0)


def _groups(places: list[Place]) -> list[tuple[Place, ...]]:
    """The sets of axes that may have to change together."""
    aligned = [tuple(p for p in places if p[1] == axis) for _, axis in places]
    pairs = islice(combinations(places, 2), _MOST_PAIRS)
    groups = (tuple(places), *aligned, *((place,) for place in places), *pairs)
    return [group for group in dict.fromkeys(groups) if group]


def _sliced(case: Case, places: Sequence[Place], size: int, kept: Any) -> Case:
    """An open axis is cut only in the calls in which it has this size."""

    def cut(name: str, x: Any) -> Any:
        for axis in (axis for owner, axis in places if owner == name and x.shape[axis] == size):
            x = np.asarray(x.take(kept, axis))
        return x

    return _changed(case, {name for name, _ in places}, cut)


def with_plainer_values(case: Case) -> Iterator[Variant]:
    """With ones for an operand or for its special values, or with whole numbers."""
    data = _data(case)
    for name, x in _arrays(case.operands).items():
        if name in data:
            for plain in _PLAINER if dtypes.is_float(x.dtype.name) else _PLAINER[:1]:
                yield partial(_changed, case, {name}, partial(_as_real, plain))


def _as_real(change: Callable[[Any], Any], name: str, x: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(change(x.astype(np.float64))).astype(x.dtype)


def _arrays(operands: Mapping[str, Any]) -> dict[str, Any]:
    """The operands that hold numbers."""
    return {n: x for n, x in operands.items() if isinstance(x, np.ndarray) and x.dtype != object}


def _data(case: Case) -> set[str]:
    """The operands that share the type of a node's first input: not indices, shapes or scales."""
    names = set()
    for node in case.graph.nodes:
        kinds = [formal.type_str for formal in getattr(schema_of(node), "inputs", ())]
        kinds += kinds[-1:] * len(node.inputs)
        names |= {name for name, kind in zip(node.inputs, kinds, strict=False) if kind == kinds[0]}
    return names


def _changed(case: Case, names: Collection[str], change: Callable[[str, Any], Any]) -> Case:
    """With a change to some operands, in every call."""
    calls = [
        {**given, **{name: change(name, x) for name, x in _arrays(given).items() if name in names}}
        for given in (case.operands, *case.later)
    ]
    return _rebuilt(case, calls)


def _rebuilt(case: Case, calls: Sequence[Mapping[str, Any]], nodes: Sequence[Node] = ()) -> Case:
    nodes = nodes or case.graph.nodes
    made = {name for node in nodes for name in node.outputs}
    outputs = [port.name for port in case.graph.outputs if port.name in made]
    values = {**case.operands, **calls[0]}
    return assemble(nodes, outputs, values, case.graph.initializers, case.dtype, calls[1:])
