"""Reductions over a set of axes: the Reduce operators, ArgMax and ArgMin."""

import math
from collections.abc import Callable, Sequence
from operator import gt, lt
from typing import Any

from refcomp import te
from refcomp.ir import dtypes
from refcomp.kernels.operators.arithmetic import OVERFLOW
from refcomp.kernels.operators.axes import normal_axes, normal_axis
from refcomp.kernels.operators.operands import integers
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reshaping import squeeze
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require
from refcomp.te import Expr, IterVar, Tensor
from refcomp.te.functions import extreme

# Takes a tensor, the positions of the axes to reduce, and whether to keep them with extent 1.
Reduce = Callable[[Tensor, Sequence[int], bool], Tensor]


def _over_axes(
    body: Callable[[Expr, list[IterVar]], Any],
    x: Tensor,
    axes: Sequence[int],
    keepdims: bool,
    name: str,
) -> Any:
    """The compute whose body is `body(element of x, reduce axes)`."""
    inner = {axis: te.reduce_axis((0, x.shape[axis]), name=f"k{axis}") for axis in sorted(axes)}
    outer = [axis for axis in range(x.ndim) if keepdims or axis not in inner]

    def element(*indices: Expr) -> Any:
        at = {**dict(zip(outer, indices, strict=True)), **inner}
        return body(x(*(at[axis] for axis in range(x.ndim))), list(inner.values()))

    return te.compute([1 if axis in inner else x.shape[axis] for axis in outer], element, name=name)


def _reducing_with(reducer: Any) -> Reduce:
    def reduce(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
        if not axes:
            return x
        result: Tensor = _over_axes(reducer, x, axes, keepdims, reducer.__name__)
        return result

    return reduce


reduce_sum, reduce_product = _reducing_with(te.sum), _reducing_with(te.prod)
reduce_max, reduce_min = _reducing_with(te.max), _reducing_with(te.min)


def _real(x: Tensor) -> Tensor:
    """`x` in a float type that is wide enough to compute in."""
    return widened(x) if dtypes.is_float(x.dtype) else x.astype("float64")


def squared(x: Tensor) -> Tensor:
    """The squares, left wide."""
    return pointwise(lambda v: v * v, x, name="square", dtype=dtypes.accumulator(x.dtype))


def reduce_mean(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    if not axes:
        return x
    is_float = dtypes.is_float(x.dtype)
    terms = widened(x) if is_float else narrowed(x, dtypes.promote(x.dtype, "int64"))
    count = te.cast(math.prod(x.shape[axis].astype("int64") for axis in axes), terms.dtype)
    total = reduce_sum(terms, axes, keepdims)
    return pointwise(lambda v: te.div(v, count), total, name="mean", dtype=x.dtype)


def reduce_l1(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return reduce_sum(pointwise(te.abs, x, name="abs"), axes, keepdims)


def _sum_square(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return narrowed(reduce_sum(squared(x), axes, keepdims), x.dtype)


def reduce_l2(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    total = _sum_square(_real(x), axes, keepdims)
    return pointwise(te.sqrt, total, name="norm", dtype=x.dtype)


def _log_sum(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return pointwise(te.log, reduce_sum(_real(x), axes, keepdims), name="log", dtype=x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    if not axes:
        return x
    real = _real(x)
    # An infinite maximum is not subtracted: inf - inf would turn a right infinity into NaN.
    peak = reduce_max(real, axes, True)
    shift = pointwise(lambda v: te.if_then_else(te.isinf(v), 0, v), peak, name="shift")
    total = reduce_sum(pointwise(lambda v, s: te.exp(v - s), real, shift, name="exp"), axes, True)
    result = pointwise(lambda t, s: te.log(t) + s, total, shift, name="log_sum_exp", dtype=x.dtype)
    return result if keepdims else squeeze(result, axes)


def _define(name: str, reduce: Reduce, *unspecified: str, axes_input_since: int = 18) -> None:
    @operator(name, axes_input_since, unspecified)
    def by_input(
        data: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        listed = [] if axes is None else integers(axes, "axes")
        if not listed and not noop_with_empty_axes:
            listed = list(range(data.ndim))
        return reduce(data, normal_axes(listed, data.ndim), bool(keepdims))

    @operator(name, 1, unspecified)
    def by_attribute(data: Tensor, *, axes: Sequence[int] = (), keepdims: int = 1) -> Tensor:
        return by_input(data, axes, keepdims=keepdims)


_NAN_WINS = "A NaN among the elements gives NaN."
_THROUGH_FLOAT64 = "Integers are computed in float64, then truncated and saturated."
_define("ReduceSum", reduce_sum, OVERFLOW, axes_input_since=13)
_define("ReduceProd", reduce_product, OVERFLOW)
_define("ReduceMax", reduce_max, _NAN_WINS)
_define("ReduceMin", reduce_min, _NAN_WINS)
_define("ReduceL1", reduce_l1, OVERFLOW)
_define("ReduceSumSquare", _sum_square, OVERFLOW)
_define("ReduceL2", reduce_l2, _THROUGH_FLOAT64)
_define("ReduceLogSum", _log_sum, _THROUGH_FLOAT64)
_define("ReduceLogSumExp", _log_sum_exp, _THROUGH_FLOAT64)
_define(
    "ReduceMean",
    reduce_mean,
    "The mean of no elements is NaN, or 0 for integers.",
    "Integers are summed in 64 bits, and their mean is truncated toward zero.",
)


def flat_position(indices: Sequence[Expr], extents: Sequence[Expr]) -> Expr:
    """The row-major position of `indices` among `extents`, as an int64."""
    position = indices[0].astype("int64")
    for index, extent in zip(indices[1:], extents[1:], strict=True):
        position = position * extent + index
    return position


def best_position(
    x: Tensor, axes: Sequence[int], keepdims: bool, *, largest: bool = True, last: bool = False
) -> Tensor:
    """The flat position within `axes` of the largest or smallest element. NaN beats any number.

    Ties go by position, not by the order of the terms, so any schedule gives the same answer.
    """
    better, preferred = gt if largest else lt, gt if last else lt

    def combine(left: tuple[Expr, Expr], right: tuple[Expr, Expr]) -> tuple[Expr, ...]:
        (i, a), (j, b) = left, right
        wins, ties = better(a, b), a == b
        if dtypes.is_float(a.dtype):
            wins, ties = wins | (te.isnan(a) & ~te.isnan(b)), ties | (te.isnan(a) & te.isnan(b))
        keep_left = wins | (ties & preferred(i, j))
        return te.if_then_else(keep_left, i, j), te.if_then_else(keep_left, a, b)

    def identity(position: str, value: str) -> tuple[Expr, Expr]:
        return extreme(position, upper=not last), extreme(value, upper=not largest)

    name = "argmax" if largest else "argmin"
    reducer = te.comm_reducer(combine, identity, name=name)

    def body(element: Expr, inner: list[IterVar]) -> Any:
        return reducer((flat_position(inner, [k.dom.extent for k in inner]), element), axis=inner)

    positions: Tensor = _over_axes(body, x, axes, keepdims, name)[0]
    return positions


def _define_position(name: str, largest: bool) -> None:
    @operator(name, 1, ("NaN counts as the extreme value.",))
    def definition(
        data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = normal_axis(axis, data.ndim)
        is_filled = data.shape[axis] > 0
        require(is_filled, f"axis {axis} of {data.shape} is empty, so no index can be chosen")
        last = bool(select_last_index)
        return best_position(data, [axis], bool(keepdims), largest=largest, last=last)


_define_position("ArgMax", largest=True)
_define_position("ArgMin", largest=False)
