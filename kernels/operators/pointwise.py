"""Formulas on elements: narrow floats are widened first, and the result is rounded once."""

from collections.abc import Callable
from typing import Any

from refcomp.ir import dtypes
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise


def wide(value: Expr) -> Expr:
    """A narrow float as a float32; anything else as it is."""
    return value.astype(dtypes.accumulator(value.dtype))


def pointwise(
    formula: Callable[..., Expr], *operands: Any, name: str, dtype: str | None = None
) -> Tensor:
    """`formula` on the wide elements of tensors that broadcast, rounded once at the end.

    The result has `dtype`, or else that of the first operand. Other operands pass through.
    """

    def element(*values: Any) -> Expr:
        result = formula(*(wide(v) if isinstance(v, Expr) else v for v in values))
        return result.astype(dtype or operands[0].dtype)

    return elementwise(element, *operands, name=name)
