"""Softmax, LogSoftmax and Hardmax.

From opset 13 they work along one axis. Before that, along `axis` and all later axes together.
"""

from collections.abc import Callable, Sequence

from refcomp import te
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axis
from refcomp.kernels.operators.pointwise import pointwise, wide
from refcomp.kernels.operators.precision import widened
from refcomp.kernels.operators.reductions import (
    best_position,
    flat_position,
    reduce_max,
    reduce_sum,
)
from refcomp.kernels.registry import operator
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import broadcast_element


def _below_peak(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` less its maximum, so that no exponential overflows."""
    x = widened(x)
    return pointwise(te.subtract, x, reduce_max(x, axes, True), name="shifted")


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    weights = pointwise(te.exp, _below_peak(x, axes), name="exp")
    total = reduce_sum(weights, axes, True)
    return pointwise(te.div, weights, total, name="softmax", dtype=x.dtype)


def _softmax_as_its_body(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The standard's function body rounds the exponentials and their sum to a narrow float."""
    if dtypes.bits(x.dtype) >= 32:
        return softmax(x, axes)

    def rounded(total: Expr) -> Expr:
        return te.if_then_else(total < te.max_value(x.dtype), wide(total.astype(x.dtype)), total)

    weights = pointwise(te.exp, _below_peak(x, axes), name="exp", dtype=x.dtype)
    total = pointwise(rounded, reduce_sum(widened(weights), axes, True), name="total")
    return pointwise(te.div, weights, total, name="softmax")


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The maxima add exactly 1 each to the sum of exponentials, and are counted apart.

    Otherwise `log(1 + tiny)` would round to 0, and a confident prediction would have no loss.
    """
    shifted = _below_peak(x, axes)
    at_peak = pointwise(lambda v: v == 0, shifted, name="at_peak")
    below = pointwise(lambda v: te.if_then_else(v == 0, 0, te.exp(v)), shifted, name="exp")
    peaks, rest = reduce_sum(at_peak, axes, True), reduce_sum(below, axes, True)
    log_total = pointwise(lambda n, r: te.log1p(n - 1 + r), peaks, rest, name="log")
    return pointwise(te.subtract, shifted, log_total, name="log_softmax", dtype=x.dtype)


def _hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    best = best_position(x, axes, True)

    def element(*indices: Expr) -> Expr:
        here = flat_position([indices[a] for a in axes], [x.shape[a] for a in axes])
        return (here == broadcast_element(best, indices)).astype(x.dtype)

    result: Tensor = te.compute(x.shape, element, name="hardmax")
    return result


def _define(name: str, function: Callable[[Tensor, Sequence[int]], Tensor], silent: str) -> None:
    @operator(name, 13, (silent,))
    def along_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, [normal_axis(axis, x.ndim)])

    @operator(name, 1, (silent,))
    def along_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        return function(x, range(normal_axis(axis, x.ndim), x.ndim))


_NO_FINITE_PEAK = "A row whose maximum is NaN or infinite gives NaN throughout."
_define("Softmax", _softmax_as_its_body, _NO_FINITE_PEAK)
_define("LogSoftmax", log_softmax, _NO_FINITE_PEAK)
_define("Hardmax", _hardmax, "NaN counts as the maximum.")
