"""Where a model's results contradict the types that it declares for them.

The operators decide a result, and the declaration does not. But when the two differ, either the
model's exporter or refcomp has misread an operator, and the user should hear of it.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from refcomp.graph.ir import Graph, Port, ValueType
from refcomp.graph.values import Value
from refcomp.ir import dtypes


class _Declared:
    """What a graph says of its inputs and of some outputs, as lists that are quick to compare."""

    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        types = [port.type or ValueType() for port in (*inputs, *outputs)]
        self._forms = [
            (dtypes.to_numpy(t.dtype), len(t.shape))
            for t in types
            if t.dtype in dtypes.ALL and t.dtype and t.shape is not None
        ]
        self._is_whole = len(self._forms) == len(types)
        self._sizes = [size for declared in types for size in declared.shape or ()]
        given = self._sizes[: sum(len(t.shape or ()) for t in types[: len(inputs)])]
        named = {size: place for place, size in enumerate(given) if isinstance(size, str)}
        # Where the value that each size must have stands: among those found, and then `_sizes`.
        self._places = [
            len(self._sizes) + place if isinstance(size, int) else named.get(size or "", place)
            for place, size in enumerate(self._sizes)
        ]

    def fits(self, values: Sequence[Value]) -> bool:
        forms = [(x.dtype, x.ndim) if type(x) is np.ndarray else None for x in values]
        if not self._is_whole or forms != self._forms:
            return False
        found = [size for array in values for size in array.shape]
        return found == [*map([*found, *self._sizes].__getitem__, self._places)]


_declared: WeakKeyDictionary[Graph, tuple[_Declared, _Declared]] = WeakKeyDictionary()


def are_as_declared(graph: Graph, values: Sequence[Value]) -> bool:
    """Whether these, all the inputs and then maybe the outputs, are arrays of the declared types.

    It is the quick test of a call that has dozens of them. If it fails, all may still be well.
    """
    if not (found := _declared.get(graph)):
        found = _Declared(graph.inputs, ()), _Declared(graph.inputs, graph.outputs)
        _declared[graph] = found
    return found[len(values) > len(graph.inputs)].fits(values)


def contradictions(
    graph: Graph, inputs: Mapping[str, Value], outputs: Sequence[Value]
) -> dict[str, str]:
    """A sentence for each output, of arrays or of tensors, that is not as it is declared."""
    if are_as_declared(graph, [*(inputs.get(port.name) for port in graph.inputs), *outputs]):
        return {}
    named = {
        name: size
        for port in graph.inputs
        if port.type and port.type.shape and (value := inputs.get(port.name)) is not None
        for name, size in zip(port.type.shape, value.shape, strict=True)
        if isinstance(name, str)
    }
    return {
        port.name: f"the output {port.name!r} is declared as {port.type}, but {cause}"
        for port, value in zip(graph.outputs, outputs, strict=True)
        for cause in _causes(port.type, value, named)
    }


def warn_of(found: Mapping[str, str], warned: set[str]) -> None:
    """Warn of the contradictions at outputs that are not yet in `warned`, and add those to it."""
    for name in [name for name in found if name not in warned]:
        warned.add(name)
        warnings.warn(found[name], stacklevel=1)


def _causes(declared: ValueType | None, value: Value, named: Mapping[str, int]) -> Iterator[str]:
    if declared is None or value is None:
        return
    if declared.kind == "optional":
        yield from _causes(declared.element, value, named)
    elif isinstance(value, list) != (declared.kind == "sequence"):
        yield "is a sequence" if isinstance(value, list) else "is a tensor"
    elif isinstance(value, list):
        for item in value:  # these may differ in their sizes, even in those with names
            yield from _causes(declared.element, item, {})
    elif declared.dtype and value.dtype != declared.dtype:
        yield f"its dtype is {value.dtype}"
    elif declared.shape is not None and value.shape != declared.shape:
        sizes = [named.get(size) if isinstance(size, str) else size for size in declared.shape]
        pairs = zip(sizes, value.shape, strict=False)
        if len(sizes) != value.ndim or any(size not in (None, found) for size, found in pairs):
            where = "".join(f", where {n} is {named[n]}" for n in named if n in declared.shape)
            yield f"its shape is {list(value.shape)}{where}"
