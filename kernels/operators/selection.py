"""Operators that keep some of the elements, so that the size of the result depends on data."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.errors import ArgumentError
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.creation import filled, size_vector
from refcomp.kernels.operators.gathering import gather
from refcomp.kernels.operators.operands import check_rank
from refcomp.kernels.operators.reshaping import flattened, moved, reshaped
from refcomp.kernels.operators.scattering import scatter_elements
from refcomp.kernels.operators.slicing import concat
from refcomp.kernels.operators.sorting import sorted_positions, sorts_before, variable
from refcomp.kernels.registry import onnx_operator, operator
from refcomp.kernels.static import is_certain, shape_of, size_from
from refcomp.te import Expr, Tensor, loops


def true_positions(mask: Tensor) -> Tensor:
    """The positions at which a vector of bools is true. Their number decides the shape."""
    item = te.reduce_axis((0, mask.shape[0]), "item")
    count = size_from(te.compute((), lambda: te.sum(mask[item].astype("int64"), item), "count"))
    stale = f"the result was sized for {count} selected elements, but the data selects otherwise"

    def body(ins: list[loops.BufferHandle], outs: list[loops.BufferHandle]) -> None:
        found = variable(0, "int64", "found")
        with loops.for_range(0, mask.shape[0]) as position, loops.if_(ins[0][position]):
            if not is_certain(count == 0):
                with loops.if_(found[()] < count):
                    outs[0][found[()]] = position
            found[()] += 1
        loops.require(found[()] == count, stale)

    def reference(array: NDArray[Any], *, shapes: list[tuple[int, ...]]) -> NDArray[Any]:
        if np.count_nonzero(array) != shapes[0][0]:
            raise ArgumentError(stale)
        return np.flatnonzero(array).astype("int64")

    return te.extern((count,), [mask], body, "true_positions", "int64", reference=reference)


@operator("NonZero", since=9)
def non_zero(x: Tensor) -> Tensor:
    sizes = shape_of(x)
    offsets = true_positions(flattened(x).astype("bool"))
    extents = size_vector(sizes, "extents")
    strides = size_vector([math.prod(sizes[a + 1 :]) for a in range(x.ndim)], "strides")
    return te.compute(
        (x.ndim, *offsets.shape),
        lambda axis, n: offsets[n] // strides[axis] % extents[axis],
        name="non_zero",
    )


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Without an axis, an operator works along the flattened tensor."""
    return (flattened(x), 0) if axis is None else (x, normal_axis(axis, x.ndim))


@operator(
    "Compress",
    since=9,
    unspecified=("A condition may be longer than the axis only if the excess is false.",),
)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    check_rank(condition, "the condition", 1)
    x, axis = _along(x, axis)
    return gather(x, true_positions(condition), axis=axis)


def _ascending(keys: Tensor) -> Tensor:
    """The positions that sort the items along the first axis."""
    total, *rest = shape_of(keys)
    return flattened(sorted_positions(reshaped(keys, (1, total, math.prod(rest))), total))


def _inverse(permutation: Tensor) -> Tensor:
    places = te.compute(permutation.shape, lambda n: n.astype("int64"), name="places")
    return scatter_elements(places, permutation, places)


def _run_starts(rows: Tensor) -> Tensor:
    """Whether each of the sorted rows is the first, or differs from the one before."""
    column = te.reduce_axis((0, rows.shape[1]), "column")

    def differs(n: Expr) -> Expr:
        this, previous = rows[n, column], rows[te.max(n - 1, 0), column]
        return te.max(sorts_before(previous, this).astype("int32"), column, init=0)

    changed = te.compute(rows.shape[:1], differs, name="differs")
    return te.compute(changed.shape, lambda n: n.equal(0) | (changed[n] > 0), name="run_starts")


@operator(
    "Unique",
    since=11,
    unspecified=(
        "All NaNs are one value, which sorts last.",
        "0.0 and -0.0 are one value, with the sign of its first occurrence.",
    ),
)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    """A stable sort brings equal items together in runs, each led by its first occurrence."""
    x, axis = _along(x, axis)
    total, others = shape_of(x)[axis], replaced(shape_of(x), axis)
    rows = reshaped(moved(x, axis, 0), (total, math.prod(others)))
    order = _ascending(rows)
    is_start = _run_starts(gather(rows, order))
    starts = true_positions(is_start)
    bounds = concat(starts, filled((1,), total, "int64"), axis=0)
    counts = te.compute(starts.shape, lambda run: bounds[run + 1] - bounds[run], name="counts")
    firsts = gather(order, starts)
    runs_so_far = onnx_operator("CumSum")(is_start.astype("int64"), te.constant(0))
    inverse = gather(runs_so_far - 1, _inverse(order))
    if not sorted:
        appearance = _ascending(firsts)
        firsts, counts = gather(firsts, appearance), gather(counts, appearance)
        inverse = gather(_inverse(appearance), inverse)
    return gather(x, firsts, axis=axis), firsts, inverse, counts
