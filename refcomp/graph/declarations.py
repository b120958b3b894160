"""Where a model's results contradict the types that it declares for them.

The operators decide a result, and the declaration does not. But when the two differ, either the
model's exporter or refcomp has misread an operator, and the user should hear of it.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence

from refcomp.graph.ir import Graph, ValueType
from refcomp.graph.values import Value


def contradictions(
    graph: Graph, inputs: Mapping[str, Value], outputs: Sequence[Value]
) -> dict[str, str]:
    """A sentence for each output, of arrays or of tensors, that is not as it is declared."""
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
