"""Simpler variants of a case, the boldest first. The shrinker finds out which are valid."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice
from typing import Any

import numpy as np
from onnx.defs import OpSchema

from refcomp.conformance.case import Case, assemble
from refcomp.conformance.subgraphs import Dissection
from refcomp.graph.ir import Node
from refcomp.graph.schemas import schema_of
from refcomp.ir import dtypes

# Making a case takes time and may fail, so a variant is a function that makes one.
Variant = Callable[[], Case]
Place = tuple[str, int]  # an axis of an operand

_MOST_PAIRS = 12


def with_fewer_nodes(case: Case) -> Iterator[Variant]:
    """Each node alone, then all but a run of nodes, then all with fewer outputs."""
    nodes, outputs = case.graph.nodes, [port.name for port in case.graph.outputs]
    if len(nodes) < 2:
        return
    whole = Dissection(case)
    yield from (partial(whole.cut, [node]) for node in nodes)
    for length in dict.fromkeys((len(nodes) // 2, max(len(nodes) // 4, 1), 1)):
        for start in reversed(range(0, len(nodes), length)):
            yield partial(whole.cut, nodes[:start] + nodes[start + length :], outputs)
    if any(name in node.reads for node in nodes for name in outputs):
        yield partial(whole.cut, nodes)


def with_fewer_options(case: Case) -> Iterator[Variant]:
    """Without one of a node's optional attributes, inputs or outputs; or in float32."""
    nodes = case.graph.nodes
    for position, node in enumerate(nodes):
        for plainer in _plainer(node):
            yield partial(_changed, case, {}, (*nodes[:position], plainer, *nodes[position + 1 :]))
    if case.dtype != "float32":
        alike = {name: x for name, x in _arrays(case).items() if name in _data(case)}
        converted = {name: x.astype("float32") for name, x in alike.items()}
        yield partial(_changed, replace(case, dtype="float32"), converted)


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
    """With part of some axes of one length, or without an axis of length 1."""
    arrays = _arrays(case)
    places: dict[int, list[Place]] = {}
    for name, x in arrays.items():
        if name in case.inputs or name in _data(case):
            for axis in range(-x.ndim, 0):
                places.setdefault(x.shape[axis], []).append((name, axis))
    for size in sorted(places.keys() - {0, 1}, reverse=True):
        lengths = sorted({1, 2, 3, size // 2, (size + 1) // 2, size - 1} & set(range(size)))
        for length in lengths:
            for group in _groups(places[size]):
                for start in (0, size - length):
                    yield partial(_sliced, case, group, np.arange(start, start + length))
    for group in _groups(places.get(1, [])):
        if len({name for name, _ in group}) == len(group):
            yield partial(_sliced, case, group, 0)


def _groups(places: list[Place]) -> list[tuple[Place, ...]]:
    """The sets of axes that may have to change together."""
    aligned = [tuple(p for p in places if p[1] == axis) for _, axis in places]
    pairs = islice(combinations(places, 2), _MOST_PAIRS)
    groups = (tuple(places), *aligned, *((place,) for place in places), *pairs)
    return [group for group in dict.fromkeys(groups) if group]


def _sliced(case: Case, places: Sequence[Place], kept: Any) -> Case:
    arrays = _arrays(case)
    for name, axis in places:
        arrays[name] = np.asarray(arrays[name].take(kept, axis))
    return _changed(case, arrays)


def with_plainer_values(case: Case) -> Iterator[Variant]:
    """With ones for an operand or for its special values, or with whole numbers."""
    for name, x in _arrays(case).items():
        if name in _data(case):
            with np.errstate(all="ignore"):
                real = x.astype(np.float64)
                whole = np.copysign(np.ceil(np.abs(real)), real)  # a scale must not become zero
            options = [np.ones(x.shape), np.where(np.isnan(real), 1, real)]
            options += [np.where(np.isinf(real), 1, real), whole]
            for values in options if dtypes.is_float(x.dtype.name) else options[:1]:
                if not np.array_equal(values, real, equal_nan=True):
                    yield partial(_changed, case, {name: np.asarray(values).astype(x.dtype)})


def _arrays(case: Case) -> dict[str, Any]:
    """The operands that hold numbers."""
    operands = case.operands.items()
    return {name: x for name, x in operands if isinstance(x, np.ndarray) and x.dtype != object}


def _data(case: Case) -> set[str]:
    """The operands that share the type of a node's first input: not indices, shapes or scales."""
    names = set()
    for node in case.graph.nodes:
        kinds = [formal.type_str for formal in getattr(schema_of(node), "inputs", ())]
        kinds += kinds[-1:] * len(node.inputs)
        names |= {name for name, kind in zip(node.inputs, kinds, strict=False) if kind == kinds[0]}
    return names


def _changed(case: Case, arrays: Mapping[str, Any], nodes: Sequence[Node] = ()) -> Case:
    nodes = nodes or case.graph.nodes
    made = {name for node in nodes for name in node.outputs}
    outputs = [port.name for port in case.graph.outputs if port.name in made]
    return assemble(
        nodes, outputs, {**case.operands, **arrays}, case.graph.initializers, case.dtype
    )
