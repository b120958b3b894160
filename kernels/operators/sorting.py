"""Sorting, as a heap in loop IR, and TopK. Unique and NonMaxSuppression use the same sort."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.gathering import gather_elements
from refcomp.kernels.operators.operands import one_size
from refcomp.kernels.operators.padding import padded
from refcomp.kernels.operators.reshaping import moved, reshaped
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, as_size, is_certain, is_empty, larger, require, shape_of
from refcomp.te import Expr, Tensor, loops

# Whether one item comes before another. It may emit statements.
Precedes = Callable[[Expr, Expr], Expr]


def sorts_before(a: Expr, b: Expr) -> Expr:
    """`a < b` in a total order, which puts NaN after every number."""
    return (a < b) | (te.isnan(b) & ~te.isnan(a)) if dtypes.is_float(a.dtype) else a < b


def variable(value: Any, dtype: str, name: str) -> loops.BufferHandle:
    """A scalar of loop IR that starts as `value`."""
    cell = loops.allocate((), dtype, name)
    cell[()] = value
    return cell


def _sink(heap: loops.BufferHandle, size: Any, start: Any, item: Expr, precedes: Precedes) -> None:
    """Put `item` into the hole at `start`, or below it, so that no child follows its parent."""
    item = loops.let(item, "item")
    hole, child = variable(start, "int64", "hole"), variable(2 * start + 1, "int64", "child")
    with loops.while_(child[()] < size):
        with loops.if_(child[()] + 1 < size):  # noqa: SIM117 (the inner test reads that child)
            with loops.if_(precedes(heap[child[()]], heap[child[()] + 1])):
                child[()] += 1
        with loops.if_(precedes(item, heap[child[()]])):
            heap[hole[()]] = heap[child[()]]
            hole[()] = child[()]
            child[()] = 2 * child[()] + 1
        with loops.else_():
            child[()] = size
    heap[hole[()]] = item


def _select_first(heap: loops.BufferHandle, count: Size, total: Size, precedes: Precedes) -> None:
    """Fill `heap` with the first `count` of `total` items in order, in O(total log count) steps."""
    with loops.for_range(0, count) as step:
        node = count - 1 - step
        _sink(heap, count, node, node.astype("int64"), precedes)
    # The root is the last of the items kept so far, so it is the one that a newcomer displaces.
    stop = as_size(te.if_then_else(count > 0, total, 0))
    with loops.for_range(count, stop) as item, loops.if_(precedes(item, heap[0])):
        _sink(heap, count, 0, item.astype("int64"), precedes)
    with loops.for_range(1, count) as step:
        end = count - step
        displaced = loops.let(heap[end], "displaced")
        heap[end] = heap[0]
        _sink(heap, end, 0, displaced, precedes)


def sorted_positions(keys: Tensor, count: Size, descending: bool = False) -> Tensor:
    """For each list in `keys[list, item, column]`, the positions of its first `count` items.

    Items are compared column by column. Equal ones keep their order, ascending or descending.
    """
    lists, total, columns = shape_of(keys)
    if is_empty((count, columns)):
        return te.compute((lists, count), lambda _, rank: rank.astype("int64"), name="sort")
    if not is_certain(columns > 0):  # items without columns are all equal
        keys = padded(keys, {2: (0, larger(1 - columns, 0))})

    def body(ins: list[loops.BufferHandle], outs: list[loops.BufferHandle]) -> None:
        def compare(a: Expr, b: Expr, column: Any) -> tuple[Expr, Expr]:
            left, right = (ins[0][row, item, column] for item in ((b, a) if descending else (a, b)))
            return sorts_before(left, right), sorts_before(right, left)

        def precedes(a: Expr, b: Expr) -> Expr:
            column = None if is_certain(columns == 1) else variable(0, "int64", "column")
            before, after = compare(a, b, 0 if column is None else column[()])
            if column is not None:
                with loops.while_(~(before | after) & (column[()] < columns - 1)):
                    column[()] += 1
            return before | (~after & (a < b))

        with loops.for_range(0, lists, "row") as row:
            heap = loops.allocate((count,), "int64", "heap")
            _select_first(heap, count, total, precedes)
            with loops.for_range(0, count) as rank:
                outs[0][row, rank] = heap[rank]

    def reference(array: NDArray[Any], *, shapes: list[tuple[int, ...]]) -> NDArray[Any]:
        ranks = np.unique(array, return_inverse=True)[1].reshape(array.shape)
        by_column = np.moveaxis(-ranks if descending else ranks, 2, 0)
        return np.lexsort(by_column[::-1])[:, : shapes[0][1]].astype("int64")

    if keys.dtype in dtypes.NARROW_FLOATS:
        keys = keys.astype("float32")
    return te.extern((lists, count), [keys], body, "sort", "int64", reference=reference)


_TOP_K_UNSPECIFIED = (
    "NaN is larger than every number.",
    "The results are in order even with sorted=0.",
)


@operator("TopK", since=10, unspecified=_TOP_K_UNSPECIFIED)
def top_k(
    x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    axis, count = normal_axis(axis, x.ndim), one_size(k, "k")
    total, others = shape_of(x)[axis], replaced(shape_of(x), axis)
    require(count <= total, f"k is {count}, but axis {axis} has only {total} elements")
    keys = reshaped(moved(x, axis, x.ndim - 1), (math.prod(others), total, 1))
    positions = sorted_positions(keys, count, descending=bool(largest))
    indices = moved(reshaped(positions, (*others, count)), x.ndim - 1, axis)
    return gather_elements(x, indices, axis=axis), indices


@operator("TopK", unspecified=_TOP_K_UNSPECIFIED[:1])
def top_k_1(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return top_k(x, k, axis=axis)
