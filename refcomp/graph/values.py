"""The values that flow through a graph: a tensor, a list for a sequence, None for no value.

The tensors are NumPy arrays while a graph runs, and `te` tensors while it is traced.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from refcomp.graph.ir import ValueType
from refcomp.kernels.static import shape_of
from refcomp.te.tensor import Tensor

Value = Any


def map_tensors(change: Callable[[Any], Any], value: Value) -> Value:
    """A value of the same structure, with `change` applied to each tensor."""
    if isinstance(value, list):
        return [map_tensors(change, item) for item in value]
    return None if value is None else change(value)


def tensors_in(values: Iterable[Value]) -> Iterator[Any]:
    """The tensors within some values, in order."""
    for value in values:
        if isinstance(value, list):
            yield from tensors_in(value)
        elif value is not None:
            yield value


def signature(value: Value) -> Hashable:
    """All that tracing can see of a value made of arrays: its structure, dtypes and shapes."""
    if isinstance(value, list):
        return tuple([signature(item) for item in value])
    return None if value is None else (value.dtype, value.shape)


def traced_type(value: Value) -> ValueType | None:
    """The type of a traced value. The tensors of a sequence share only their dtype."""
    if isinstance(value, Tensor):
        return ValueType("tensor", value.dtype, shape_of(value))
    if value is None:
        return None
    return ValueType("sequence", element=ValueType(dtype=value[0].dtype if value else None))
