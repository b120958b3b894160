"""Operators that make a tensor from a description: constants, shapes, ranges and patterns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.errors import ExprError, UnsupportedError
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.operands import (
    check_rank,
    element_type,
    listed_sizes,
    one_size,
    only_element,
)
from refcomp.kernels.registry import operator
from refcomp.kernels.size_lists import size_list
from refcomp.kernels.static import (
    Size,
    entries_of,
    is_certain,
    is_known,
    on_data,
    require,
    same_shape,
    shape_of,
    size_from,
    value_of,
)
from refcomp.te import Expr, Tensor
from refcomp.te.expr import as_index
from refcomp.te.tensor import normal_form


def filled(shape: Any, value: Any, dtype: str) -> Tensor:
    """A tensor that holds `value` everywhere."""
    return te.compute(shape, lambda *_: te.const(value, dtype), name="filled")


def size_vector(sizes: Sequence[Size], name: str) -> Tensor:
    """The int64 vector of some sizes."""
    return size_list([normal_form(as_index(size)) for size in sizes], [len(sizes)], "int64", name)


@operator("Constant")
def constant(
    *,
    value: NDArray[Any] | None = None,
    sparse_value: NDArray[Any] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Tensor:
    forms = (
        *((value, None), (sparse_value, None), (value_string, "O"), (value_strings, "O")),
        *((value_int, "int64"), (value_ints, "int64")),
        *((value_float, "float32"), (value_floats, "float32")),
    )
    given = [np.asarray(content, dtype) for content, dtype in forms if content is not None]
    if len(given) != 1:
        raise ExprError(f"Constant takes exactly one value attribute, but has {len(given)}")
    if given[0].dtype.name not in dtypes.ALL:
        raise UnsupportedError("constants of strings and of complex numbers are not supported")
    return te.constant(given[0])


@operator("ConstantOfShape", since=9)
def constant_of_shape(shape: Any, *, value: NDArray[Any] | None = None) -> Tensor:
    fill = np.float32(0) if value is None else np.asarray(value)
    if fill.size != 1:
        raise ExprError(f"the value must have one element, but has the shape {fill.shape}")
    return filled(listed_sizes(shape, "the shape"), fill.item(), dtypes.canonical(fill.dtype))


@operator("Shape")
def shape(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return size_vector(shape_of(data)[start:end], "shape")


@operator("Size")
def size(data: Tensor) -> Tensor:
    return size_list([normal_form(as_index(math.prod(shape_of(data))))], [], "int64", "size")


def _open_range_length(*operands: Tensor) -> Size:
    if dtypes.is_float(operands[0].dtype):
        start, limit, delta = (only_element(x, "a bound", "float64") for x in operands)
        is_finite = te.all(delta != 0, *map(te.isfinite, (start, limit, delta)))
        steps = te.ceil((limit - start) / delta)
    else:
        (start,), (limit,), (delta,) = map(entries_of, operands)
        is_finite = delta != 0
        steps = limit - start if is_certain(delta == 1) else -((start - limit) // delta)
    require(on_data(is_finite), "the range has no finite length")
    return size_from(te.max(steps, 0))


def _range_length(*operands: Tensor) -> Size:
    if not all(map(is_known, operands)):
        return _open_range_length(*operands)
    start, limit, delta = (value_of(operand).item() for operand in operands)
    if delta == 0 or not all(map(math.isfinite, (start, limit, delta))):
        raise ExprError(f"the range from {start} to {limit} by {delta} has no finite length")
    steps = -((start - limit) // delta) if isinstance(delta, int) else (limit - start) / delta
    if steps > dtypes.MAX_SIZE:
        raise UnsupportedError(f"a range has at most {dtypes.MAX_SIZE} elements, not {steps}")
    return math.ceil(max(steps, 0))


@operator(
    "Range",
    since=11,
    unspecified=("The length of a range of floats is worked out in float64.",),
)
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    working = element_type(stash_type) if dtype in dtypes.NARROW_FLOATS else dtype
    first, _, step = (
        only_element(operand, what, working)
        for operand, what in ((start, "start"), (limit, "limit"), (delta, "delta"))
    )
    return te.compute(
        (_range_length(start, limit, delta),),
        lambda i: (first + i.astype(working) * step).astype(dtype),
        name="range",
    )


def _diagonal(indices: tuple[Expr, ...]) -> Expr:
    """How far above the main diagonal of the last two axes an element lies."""
    return (indices[-1] - indices[-2]).astype("int64")


@operator("EyeLike", since=9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    check_rank(x, "the input", 2)
    result = x.dtype if dtype is None else element_type(dtype)
    return te.compute(x.shape, lambda *at: _diagonal(at).equal(k).astype(result), name="eye")


@operator("Trilu", since=14)
def trilu(x: Tensor, k: Any = None, *, upper: int = 1) -> Tensor:
    check_rank(x, "the input", 2, or_more=True)
    edge = only_element(0 if k is None else k, "k", "int64")

    def element(*at: Expr) -> Expr:
        kept = _diagonal(at) >= edge if upper else _diagonal(at) <= edge
        return te.if_then_else(kept, x(*at), te.const(0, x.dtype))

    return te.compute(x.shape, element, name="trilu")


def _one_hot(indices: Tensor, depth: Any, values: Tensor, axis: int, wraps: bool) -> Tensor:
    classes, axis = one_size(depth, "depth"), normal_axis(axis, indices.ndim + 1)
    is_pair = same_shape(shape_of(values), (2,))
    require(is_pair, f"values must be [off, on], but has the shape {values.shape}")

    def element(*at: Expr) -> Expr:
        index = indices(*replaced(at, axis)).astype("int64")
        is_on = index.equal(at[axis])
        if wraps and not dtypes.is_unsigned(indices.dtype):
            is_on |= index.equal(at[axis] - classes)
        return te.if_then_else(is_on, values[1], values[0])

    extents = (*indices.shape[:axis], classes, *indices.shape[axis:])
    return te.compute(extents, element, name="one_hot")


@operator("OneHot", since=9)
def one_hot_9(indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1) -> Tensor:
    """A negative index selects no class."""
    return _one_hot(indices, depth, values, axis, wraps=False)


@operator("OneHot", since=11)
def one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1) -> Tensor:
    """A negative index counts back from the last class."""
    return _one_hot(indices, depth, values, axis, wraps=True)
