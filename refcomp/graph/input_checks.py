"""Holding what a caller feeds, and the shapes that a caller fixes, to what the graph declares."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from refcomp.errors import ArgumentError
from refcomp.graph.declarations import are_as_declared
from refcomp.graph.ir import Graph, Port, ValueType
from refcomp.graph.values import Value
from refcomp.graph.weights import WeightReader
from refcomp.ir import dtypes

# The value of each named size, and the input that gave it.
_Sizes = dict[str, tuple[int, str]]
ShapeDict = Mapping[str, Sequence[int]]


def checked_feeds(graph: Graph, inputs: Any) -> dict[str, Value]:
    """The inputs by name, as contiguous arrays. They come as a dict, a list, or one alone."""
    named = named_inputs(inputs, graph)
    feeds: dict[str, Value] = {port.name: named.get(port.name) for port in graph.inputs}
    is_usual = len(named) == len(feeds) and are_as_declared(graph, arrays := [*feeds.values()])
    if is_usual and all((flags := array.flags).c_contiguous and flags.aligned for array in arrays):
        return feeds
    feeds = {}
    sizes: _Sizes = {}
    missing = []
    for port in graph.inputs:
        if port.name in named:
            feeds[port.name] = _checked(named[port.name], port.type, port.name, sizes)
        elif port.name not in graph.initializers:
            feeds[port.name] = None
            if port.type is None or port.type.kind != "optional":
                missing.append(port)
    if missing or not feeds.keys() >= named.keys():
        _check_names(graph, named)
        raise ArgumentError(f"the model also needs the input {_listed(missing)}")
    return feeds


def with_shapes(graph: Graph, shape_dict: ShapeDict) -> Graph:
    """The graph with the shapes of some inputs fixed, and so each size that those name."""
    if not isinstance(shape_dict, Mapping):
        raise ArgumentError("shape_dict maps names of inputs to shapes, as in {'x': (1, 3)}")
    _check_names(graph, shape_dict)
    sizes: _Sizes = {}
    shapes = {name: _as_shape(name, shape) for name, shape in shape_dict.items()}
    for port in graph.inputs:
        if port.name in shapes:
            if port.type and port.type.kind != "tensor":
                raise ArgumentError(f"the input {port.name!r} is a {port.type}, and has no shape")
            _check_shape(shapes[port.name], port.type or ValueType(), port.name, sizes)

    def fixed(port: Port) -> Port:
        declared = port.type or ValueType()
        shape: Any = shapes.get(port.name, declared.shape)
        if shape is None:
            return port
        shape = tuple(sizes[size][0] if size in sizes else size for size in shape)
        return Port(port.name, replace(declared, shape=shape))

    inputs, outputs = (tuple(map(fixed, ports)) for ports in (graph.inputs, graph.outputs))
    return replace(graph, inputs=inputs, outputs=outputs)


def blank_inputs(graph: Graph) -> dict[str, NDArray[Any]] | None:
    """Arrays that take no memory, for tracing ahead. None unless every input's type is fixed."""
    blanks = {}
    for port in graph.required_inputs:
        if not port.type or not port.type.dtype or (shape := port.type.fixed_shape) is None:
            return None
        try:
            blanks[port.name] = np.broadcast_to(np.zeros((), port.type.dtype), shape)
        except ValueError as error:
            raise ArgumentError(f"the input {port.name!r}, {port.type}, is too large") from error
    return blanks


def _as_shape(name: str, shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise ArgumentError(f"the shape of {name!r} must be a list of sizes, not {shape!r}")
    return sizes


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name!r} ({port.type or 'any type'})" for port in ports) or "none"


def _check_names(graph: Graph, names: Collection[str]) -> None:
    known = {port.name for port in graph.inputs}
    if unknown := [repr(name) for name in names if name not in known]:
        raise ArgumentError(
            f"the model has no input {', '.join(unknown)}; "
            f"it takes {_listed(graph.required_inputs)}"
        )


def named_inputs(inputs: Any, graph: Graph, *others: Graph) -> Mapping[str, Any]:
    """A dict of inputs as it is, and a list under the names of the first graph that it fits."""
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    for ports in (
        ports for each in (graph, *others) for ports in (each.required_inputs, each.inputs)
    ):
        if len(ports) == len(values):
            return {port.name: value for port, value in zip(ports, values, strict=True)}
    raise ArgumentError(
        f"the model was given {len(values)} inputs, but takes {len(graph.required_inputs)}: "
        f"{_listed(graph.required_inputs)}"
    )


def _checked(value: Any, declared: ValueType | None, name: str, sizes: _Sizes) -> Value:
    declared = declared or ValueType("sequence" if isinstance(value, list) else "tensor")
    if declared.kind == "optional":
        return None if value is None else _checked(value, declared.element, name, sizes)
    if declared.kind == "sequence":
        if not isinstance(value, list | tuple):
            raise ArgumentError(f"the input {name!r} is a {declared}: pass a list of arrays")
        # The tensors of a sequence may differ in their sizes, even in those with names.
        return [_checked(item, declared.element, name, {}) for item in value]
    array = value if type(value) is np.ndarray else _as_array(value, declared.dtype, name)
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if declared.dtype and array.dtype != dtypes.to_numpy(declared.dtype):
        raise ArgumentError(
            f"the input {name!r} must be {declared.dtype}, but is {array.dtype}; "
            f"convert it with .astype({declared.dtype!r})"
        )
    if array.shape != declared.shape:
        _check_shape(array.shape, declared, name, sizes)
    return array


def _as_array(value: Any, dtype: str | None, name: str) -> NDArray[Any]:
    """An array for what is not one. Python's numbers have no width, so they take the model's."""
    if isinstance(value, onnx.TensorProto):
        return WeightReader(None).dense(value)
    try:
        array = np.asarray(value)
        if dtype and not hasattr(value, "dtype") and array.dtype.kind in "biuf":
            converted = array.astype(dtype)
            return converted if dtypes.is_float(dtype) or (converted == array).all() else array
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"the input {name!r} is not an array: {error}") from error
    if array.dtype == object:
        raise ArgumentError(f"the input {name!r} must be an array, not {type(value).__name__}")
    return array


def _check_shape(shape: tuple[int, ...], declared: ValueType, name: str, sizes: _Sizes) -> None:
    if declared.shape is None:
        return
    pairs = list(zip(declared.shape, shape, strict=False))
    if len(shape) != len(declared.shape) or any(isinstance(d, int) and d != n for d, n in pairs):
        raise ArgumentError(f"the input {name!r} must be {declared}, but has the shape {shape}")
    for symbol, size in pairs:
        if isinstance(symbol, str) and (first := sizes.setdefault(symbol, (size, name)))[0] != size:
            raise ArgumentError(
                f"the size {symbol!r} is {first[0]} in the input {first[1]!r}, "
                f"but {size} in {name!r}"
            )
