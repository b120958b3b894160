"""What a definition must know while it is being built: shapes, and the values that decide them."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import ArgumentError, ExprError
from refcomp.ir.nodes import Const
from refcomp.te.tensor import ConstantOp, PlaceholderOp, Tensor, dependency_order

# While a model is traced, this computes a tensor from the inputs of the current run.
resolver: ContextVar[Callable[[Tensor], NDArray[Any]]] = ContextVar("resolver")


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """The shape as Python integers."""
    sizes = tuple(extent.value for extent in tensor.extents if isinstance(extent, Const))
    if len(sizes) < tensor.ndim:
        raise ExprError(f"this operator needs constant shapes, but got {tensor}")
    return sizes


def value_of(operand: Any) -> NDArray[Any]:
    """The elements of a tensor, or of the list or array that a DSL user gave in its place.

    In a model it can be any tensor, even one that the definition has just made, such as a count
    of the elements that pass a test. What is built from then on is specialised on the answer, so
    ask only for what decides a shape, and for as little as does.
    """
    if not isinstance(operand, Tensor):
        return np.asarray(operand)
    if isinstance(operand.op, ConstantOp):
        return operand.op.value
    if resolve := resolver.get(None):
        return resolve(operand)
    if any(type(op) is PlaceholderOp for op in dependency_order([operand.op])):
        raise ArgumentError(
            f"the value of {operand.name} decides a shape, so it must be known now: "
            "pass a list, an array or a te.constant"
        )
    from refcomp.oracle import evaluate

    return evaluate(operand, {})  # type: ignore[no-any-return]
