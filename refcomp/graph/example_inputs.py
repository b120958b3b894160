"""Inputs for a model whose user gave none: sizes for its open axes, and random values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refcomp.errors import ArgumentError, RefcompError
from refcomp.graph.input_checks import blank_inputs, with_shapes
from refcomp.graph.ir import Graph, Network, Port, Size
from refcomp.graph.network_trace import request_for, trace_network
from refcomp.graph.values import Value
from refcomp.ir.constants import value_at
from refcomp.runtime.fill_modes import random_tensor

# Long enough for a sentence, and an image of this side survives five halvings.
_ASSUMED_SIZE = 32

Shapes = dict[str, tuple[int, ...]]


def assumed_shapes(graph: Graph) -> Shapes:
    """A shape for each input that leaves sizes open. A size that leads a shape is a batch of 1."""
    declared = {p.name: p.type.shape for p in graph.required_inputs if p.type and p.type.shape}
    batches = {shape[0] for shape in declared.values()} - {None}
    # A mask whose length has a name of its own spans the other lengths: a cache and the new tokens.
    named = {name: {x for x in s if isinstance(x, str)} - batches for name, s in declared.items()}
    lengths = {x for name, own in named.items() if "mask" not in name.lower() for x in own}
    spanning = set().union(*named.values()) - lengths if len(lengths) > 1 else set()

    def assumed(axis: int, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size in spanning:
            return 2 * _ASSUMED_SIZE
        return 1 if axis == 0 or size in batches else _ASSUMED_SIZE

    shapes = {name: tuple(map(assumed, range(len(s)), s)) for name, s in declared.items()}
    shapes = {name: shape for name, shape in shapes.items() if shape != declared[name]}
    return _fitted(graph, shapes) if len({*shapes.values()}) > 1 else shapes


def _fitted(graph: Graph, shapes: Shapes) -> Shapes:
    """`shapes`, less what the model contradicts: its mask may span a cache and the new tokens."""
    try:
        if (blanks := blank_inputs(with_shapes(graph, shapes))) is None:
            return shapes
        trace = trace_network(Network(graph), request_for(blanks, True), has_sizes=False)
    except RefcompError:  # whatever runs the model will say why
        return shapes
    extents = {name: x.extents for name, x in zip(blanks, trace.inputs, strict=True)}
    free: dict[Any, int] = {}
    for name in reversed(shapes):
        free.update(zip(extents[name], shapes[name], strict=True))
    return {name: tuple(int(value_at(e, free)) for e in extents[name]) for name in shapes}


def example_inputs(graph: Graph, given: Mapping[str, Any], seed: int) -> dict[str, Value]:
    """`given`, and random values for the other inputs that the graph needs."""
    optional = {port.name for port in graph.inputs if port.type and port.type.kind == "optional"}
    arrays = {k: x for k, x in given.items() if isinstance(x, np.ndarray) and k not in optional}
    graph = with_shapes(graph, {name: array.shape for name, array in arrays.items()})
    graph = with_shapes(graph, assumed_shapes(graph))
    random = np.random.default_rng(seed)
    missing = [port for port in graph.required_inputs if port.name not in given]
    return {**given, **{port.name: _drawn(port, random) for port in missing}}


def _drawn(port: Port, random: "np.random.Generator") -> Value:
    declared = port.type
    if declared and declared.kind == "optional":
        return None
    if not declared or not declared.dtype or (shape := declared.fixed_shape) is None:
        raise ArgumentError(
            f"cannot make up the input {port.name!r} ({declared or 'any type'}); "
            "give its shape, or its value"
        )
    try:
        return random_tensor(shape, declared.dtype, random)
    except (MemoryError, ValueError) as error:
        raise ArgumentError(f"the input {port.name!r}, {declared}, is too large") from error
