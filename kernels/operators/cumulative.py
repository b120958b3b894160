"""Running totals along an axis: CumSum, CumProd and LogCumSumExp."""

from collections.abc import Callable
from typing import Any

from refcomp import te
from refcomp.kernels.operators.arithmetic import OVERFLOW, clamp
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.operands import integer
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.registry import operator
from refcomp.kernels.static import is_empty, shape_of
from refcomp.te import Expr, Tensor


def _running(
    x: Tensor,
    axis: int,
    combine: Callable[[Expr, Expr], Expr],
    identity: int | None = None,
    reverse: bool = False,
) -> Tensor:
    """Each element combined with all before it. With an `identity`, it is itself left out."""
    axis, terms = normal_axis(axis, x.ndim), widened(x)
    if is_empty(shape_of(x)):
        return x
    state, length = te.placeholder(x.shape, terms.dtype, "totals"), x.shape[axis]
    given = te.min(length, 1)

    def first(*at: Expr) -> Expr:
        if identity is not None:
            return te.const(identity, terms.dtype)
        return terms(*replaced(at, axis, at[axis] + (length - given if reverse else 0)))

    def step(*at: Expr) -> Expr:
        before = replaced(at, axis, at[axis] + 1 if reverse else at[axis] - 1)
        return combine(state(*before), terms(*(at if identity is None else before)))

    init = te.compute(replaced(x.shape, axis, given), first, "first")
    update = te.compute(x.shape, step, "running")
    return narrowed(
        te.scan(init, update, state, name="totals", axis=axis, reverse=reverse), x.dtype
    )


@operator("CumSum", 11, (OVERFLOW,))
def cumulative_sum(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(x, integer(axis, "axis"), te.add, 0 if exclusive else None, bool(reverse))


@operator("CumProd", 26, (OVERFLOW,))
def cumulative_product(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = integer(axis, "axis")
    return _running(x, along, te.multiply, 1 if exclusive else None, bool(reverse))


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    gap = te.if_then_else(a == b, 0, abs(a - b))  # equal infinities would subtract to NaN
    return te.log1p(te.exp(-gap)) + clamp(a, b, None)


@operator("LogCumSumExp", 29)
def log_cumulative_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    # In float64, since every step adds an error relative to the total so far, not to the term.
    return narrowed(_running(narrowed(x, "float64"), axis, _log_add_exp), x.dtype)
