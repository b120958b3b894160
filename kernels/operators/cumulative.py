"""Running totals along an axis: CumSum, CumProd and LogCumSumExp."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.kernels.operators.arithmetic import OVERFLOW, clamp
from refcomp.kernels.operators.axes import normal_axis
from refcomp.kernels.operators.operands import integer
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.registry import operator
from refcomp.te import Expr, Tensor, loops


def _running(
    x: Tensor,
    axis: int,
    combine: Callable[[Expr, Expr], Expr],
    in_numpy: np.ufunc,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Each element combined with all before it. `in_numpy` is `combine` for the oracle."""
    axis, terms, identity = normal_axis(axis, x.ndim), widened(x), in_numpy.identity

    def body(ins: list[loops.Buffer], outs: list[loops.Buffer]) -> None:
        (source,), (totals,) = ins, outs
        # The loops follow memory: each total continues from the one stored a step before.
        with ExitStack() as nest:
            counters = [nest.enter_context(loops.for_range(0, size)) for size in x.shape]
            step = counters[axis]

            def at(count: Expr) -> tuple[Expr, ...]:
                position = x.shape[axis] - 1 - count if reverse else count
                return (*counters[:axis], position, *counters[axis + 1 :])

            with loops.if_(step == 0):
                totals[at(step)] = identity if exclusive else source[at(step)]
            with loops.else_():
                term = source[at(step - 1 if exclusive else step)]
                totals[at(step)] = combine(totals[at(step - 1)], term)

    def reference(array: NDArray[Any]) -> NDArray[Any]:
        rows = np.moveaxis(array, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            rows = np.concatenate([np.full_like(rows[:1], identity), rows[:-1]])
        with np.errstate(all="ignore"):
            totals = in_numpy.accumulate(rows, dtype=array.dtype)
        return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis)

    name = f"running_{in_numpy.__name__}"
    return narrowed(te.extern(x.shape, [terms], body, name=name, reference=reference), x.dtype)


@operator("CumSum", 11, (OVERFLOW,))
def cumulative_sum(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(x, integer(axis, "axis"), te.add, np.add, bool(exclusive), bool(reverse))


@operator("CumProd", 26, (OVERFLOW,))
def cumulative_product(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = integer(axis, "axis")
    return _running(x, along, te.multiply, np.multiply, bool(exclusive), bool(reverse))


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    gap = te.if_then_else(a == b, 0, abs(a - b))  # equal infinities would subtract to NaN
    return te.log1p(te.exp(-gap)) + clamp(a, b, None)


@operator("LogCumSumExp", 29)
def log_cumulative_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    # In float64, since every step adds an error relative to the total so far, not to the term.
    return narrowed(_running(narrowed(x, "float64"), axis, _log_add_exp, np.logaddexp), x.dtype)
