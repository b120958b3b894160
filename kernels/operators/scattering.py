"""Operators that write elements at positions which come from data."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.gathering import check_elementwise_indices, from_start
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, require, same_shape, shape_of
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise

_REDUCTIONS = {"none": None, "add": te.sum, "mul": te.prod, "max": te.max, "min": te.min}
_ON_BOOLS = {"add": "max", "mul": "min"}

_UNSPECIFIED = (
    "Of several updates that replace one element, the last in row-major order stays.",
    "NaN wins a max or min reduction.",
    "On bools, add is 'or' and mul is 'and'.",
)

# Called as scatter(data, updates, reduction), with the indices already bound.
Scatter = Callable[[Tensor, Tensor, str], Tensor]


def _scatter(
    target: Callable[[tuple[Expr, ...]], Sequence[Expr]], data: Tensor, updates: Tensor, kind: str
) -> Tensor:
    """`target` gives the subscripts that one update goes to."""
    return te.scatter(
        data, updates.shape, lambda *at: (target(at), updates(*at)), _REDUCTIONS[kind]
    )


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
    return scatter(data, updates, reduction)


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

    def target(at: tuple[Expr, ...]) -> Sequence[Expr]:
        return replaced(at, axis, from_start(indices(*at), data.shape[axis]))

    return _reduced(partial(_scatter, target), data, updates, reduction)


@operator("ScatterND", since=11, unspecified=_UNSPECIFIED)
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    check_rank(indices, "indices", 1, or_more=True)
    sizes, outer, depth = shape_of(data), shape_of(indices)[:-1], int(indices.shape[-1])
    check_rank(data, "data", depth, or_more=True)
    _check_updates(updates, (*outer, *sizes[depth:]))

    def target(at: tuple[Expr, ...]) -> Sequence[Expr]:
        which, within = at[: len(outer)], at[len(outer) :]
        return (*(from_start(indices[*which, n], sizes[n]) for n in range(depth)), *within)

    return _reduced(partial(_scatter, target), data, updates, reduction)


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

    def position(at: Sequence[Expr]) -> Expr:
        start = 0 if write_indices is None else write_indices[at[0]]
        return (
            (start % sizes[axis] + at[axis]) % sizes[axis]
            if mode == "circular"
            else start + at[axis]
        )

    return te.scatter(
        past_cache,
        update.shape,
        lambda *at: (replaced(at, axis, position(at)), update(*at)),
        where=lambda *at: te.all(position(at) >= 0, position(at) < sizes[axis]),
        name="tensor_scatter",
    )
