"""Operators that write elements at positions which come from data.

Several updates may meet in one element, so these are loops that apply them in row-major order.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.errors import ArgumentError, ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.gathering import check_elementwise_indices, from_start
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, require, same_shape, shape_of
from refcomp.te import Expr, Tensor, loops
from refcomp.te.broadcasting import elementwise

# For each reduction: how the loops combine an element with an update, and how NumPy does.
_REDUCTIONS: dict[str, tuple[Callable[[Expr, Expr], Expr], Callable[..., None]]] = {
    "none": (lambda _, update: update, np.ndarray.__setitem__),
    "add": (te.add, np.add.at),
    "mul": (te.multiply, np.multiply.at),
    "max": (te.max, np.maximum.at),
    "min": (te.min, np.minimum.at),
}
_ON_BOOLS = {"add": "max", "mul": "min"}

_UNSPECIFIED = (
    "Of several updates that replace one element, the last in row-major order stays.",
    "NaN wins a max or min reduction.",
    "On bools, add is 'or' and mul is 'and'.",
)

# Called as scatter(data, updates, reduction), with the indices already bound.
Scatter = Callable[[Tensor, Tensor, str], Tensor]


@contextmanager
def _loop_nest(shape: Sequence[Expr]) -> Iterator[tuple[Expr, ...]]:
    with ExitStack() as nest:
        yield tuple(nest.enter_context(loops.for_range(0, extent)) for extent in shape)


def _scatter(
    target: Callable[[loops.Buffer, tuple[Expr, ...]], Sequence[Expr]],
    numpy_targets: Callable[[NDArray[Any], NDArray[Any]], tuple[Any, Any]],
    indices: Tensor,
    data: Tensor,
    updates: Tensor,
    reduction: str,
) -> Tensor:
    """`target` gives the subscripts that one update goes to; `numpy_targets`, a view of the
    result and the subscripts in it of all the updates.
    """
    combine, numpy_combine = _REDUCTIONS[reduction]

    def body(ins: list[loops.Buffer], outs: list[loops.Buffer]) -> None:
        (original, positions, values), (result,) = ins, outs
        with _loop_nest(data.shape) as at:
            result[at] = original[at]
        with _loop_nest(updates.shape) as at:
            place = target(positions, at)
            result[place] = combine(result[place], values[at])

    def reference(original: NDArray[Any], positions: NDArray[Any], values: NDArray[Any]) -> Any:
        result = original.copy()
        try:
            if values.size:
                numpy_combine(*numpy_targets(result, positions), values)
        except IndexError:
            raise ArgumentError(
                f"scatter: an index is out of range for the shape {original.shape}"
            ) from None
        return result

    inputs = [data, indices, updates]
    return te.extern([data.shape], inputs, body, "scatter", data.dtype, reference=reference)


def _converted(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def _mean(scatter: Scatter, data: Tensor, updates: Tensor) -> Tensor:
    """The mean of each element and its updates. No sum on the way overflows."""
    counts = scatter(filled(data.shape, 1, "int64"), filled(updates.shape, 1, "int64"), "add")

    def total(part: Callable[[Expr], Expr]) -> Tensor:
        return scatter(elementwise(part, data), elementwise(part, updates), "add")

    if dtypes.is_float(data.dtype):
        # Small values vanish from the scaled sum, so it serves only where the plain one overflows.
        most = math.prod(shape_of(updates))
        scale = 2.0 ** (most.bit_length() if isinstance(most, int) else 63)
        sums = total(lambda x: x.astype("float64")), total(lambda x: x.astype("float64") / scale)

        def mean(first: Expr, second: Expr, count: Expr) -> Expr:
            return te.if_then_else(te.isfinite(first), first / count, second / count * scale)
    else:
        # Long division in base 2**32, on the sums of the high and of the low halves.
        wide = "uint64" if dtypes.is_unsigned(data.dtype) else "int64"
        sums = total(lambda x: x.astype(wide) >> 32), total(lambda x: x.astype(wide) & 2**32 - 1)

        def mean(first: Expr, second: Expr, count: Expr) -> Expr:
            return (first // count << 32) + ((first % count << 32) + second) // count

    return elementwise(lambda *terms: mean(*terms).astype(data.dtype), *sums, counts, name="mean")


def _reduced(scatter: Scatter, data: Tensor, updates: Tensor, reduction: str) -> Tensor:
    check_choice(reduction, (*_REDUCTIONS, "mean"), "reduction")
    if updates.dtype != data.dtype:
        raise ExprError(f"updates are {updates.dtype}, but must be {data.dtype} like the data")
    if reduction == "none":
        return scatter(data, updates, reduction)
    if data.dtype == "bool":
        check_choice(reduction, _REDUCTIONS, "the reduction of bools")
        return scatter(data, updates, _ON_BOOLS.get(reduction, reduction))
    if reduction == "mean":
        return _mean(scatter, data, updates)
    working = dtypes.accumulator(data.dtype)
    result = scatter(_converted(data, working), _converted(updates, working), reduction)
    return _converted(result, data.dtype)


def _check_updates(updates: Tensor, shape: tuple[Size, ...]) -> None:
    fits = same_shape(shape_of(updates), shape)
    require(fits, f"updates have the shape {updates.shape}, but the indices call for {shape}")


@operator("Scatter", since=9, unspecified=_UNSPECIFIED[:1])
@operator("ScatterElements", since=11, unspecified=_UNSPECIFIED)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = normal_axis(axis, data.ndim)
    check_elementwise_indices(data, indices, axis)
    _check_updates(updates, shape_of(indices))

    def target(positions: loops.Buffer, at: tuple[Expr, ...]) -> Sequence[Expr]:
        return replaced(at, axis, from_start(positions[at], data.shape[axis]))

    def numpy_targets(array: NDArray[Any], positions: NDArray[Any]) -> tuple[Any, Any]:
        return array, replaced(np.indices(positions.shape, sparse=True), axis, positions)

    return _reduced(partial(_scatter, target, numpy_targets, indices), data, updates, reduction)


@operator("ScatterND", since=11, unspecified=_UNSPECIFIED)
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    check_rank(indices, "indices", 1, or_more=True)
    sizes, outer, depth = shape_of(data), shape_of(indices)[:-1], int(indices.shape[-1])
    check_rank(data, "data", depth, or_more=True)
    _check_updates(updates, (*outer, *sizes[depth:]))

    def target(positions: loops.Buffer, at: tuple[Expr, ...]) -> Sequence[Expr]:
        which, within = at[: len(outer)], at[len(outer) :]
        return (*(from_start(positions[*which, n], sizes[n]) for n in range(depth)), *within)

    def numpy_targets(array: NDArray[Any], positions: NDArray[Any]) -> tuple[Any, Any]:
        # The extra axis gives each update a subscript even when the indices have no columns.
        return array[np.newaxis], (
            np.zeros(positions.shape[:-1], int),
            *np.moveaxis(positions, -1, 0),
        )

    return _reduced(partial(_scatter, target, numpy_targets, indices), data, updates, reduction)


@operator(
    "TensorScatter",
    since=24,
    unspecified=("In linear mode, the part of an update that falls outside the cache is lost.",),
)
def tensor_scatter(
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    """The updated run is contiguous, so each element can tell whether it lies inside."""
    check_choice(mode, ("linear", "circular"), "mode")
    check_rank(update, "the update", past_cache.ndim)
    axis, sizes = normal_axis(axis, past_cache.ndim), shape_of(past_cache)
    length = shape_of(update)[axis]
    require(
        te.all(
            axis != 0,
            length <= sizes[axis],
            same_shape(shape_of(update), replaced(sizes, axis, length)),
        ),
        f"the update {update.shape} must be the cache {sizes} made shorter along "
        f"axis {axis}, which cannot be the batch axis",
    )
    check_shape(write_indices, "write_indices", sizes[:1])

    def element(*at: Expr) -> Expr:
        offset = at[axis] if write_indices is None else at[axis] - write_indices[at[0]]
        if mode == "circular":
            offset %= sizes[axis]
        inside = te.all(offset >= 0, offset < length)
        return te.if_then_else(inside, update(*replaced(at, axis, offset)), past_cache(*at))

    return te.compute(sizes, element, name="tensor_scatter")
