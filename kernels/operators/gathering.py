"""Operators that read elements at positions which come from data."""

from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axis, replaced
from refcomp.kernels.operators.operands import check_choice, check_rank
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require, same_shape, shape_of
from refcomp.te import Expr, Tensor
from refcomp.te.tensor import ConstantOp


def from_start(index: Expr, size: Any) -> Expr:
    """An index that counts back from the end if it is negative. One out of range stays so."""
    if not dtypes.is_integer(index.dtype):
        raise ExprError(f"indices must be integers, but are {index.dtype}")
    index = index.astype("int64")
    return te.if_then_else(index < 0, index + size, index)


def check_elementwise_indices(data: Tensor, indices: Tensor, axis: int) -> None:
    """Off `axis`, the position of an index is also a position in `data`."""
    check_rank(indices, "indices", data.ndim)
    sizes = zip(replaced(shape_of(indices), axis), replaced(shape_of(data), axis), strict=True)
    require(
        te.all(*(used <= present for used, present in sizes)),
        f"indices {indices.shape} may be larger than data {data.shape} only along axis {axis}",
    )


@operator("Gather", unspecified=("A negative index counts from the end before opset 11 too.",))
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normal_axis(axis, data.ndim)
    after = axis + indices.ndim

    op = indices.op
    single = op.value.item() if isinstance(op, ConstantOp) and op.value.size == 1 else None
    if single is not None:
        size = shape_of(data)[axis]
        is_inside = single < size if single >= 0 else -single <= size
        require(is_inside, lambda: f"the index {single} is out of range for an axis of {size}")

    def element(*at: Expr) -> Expr:
        # A single known index, as in x[:, 0], becomes a plain subscript that needs no check.
        index = indices(*at[axis:after]) if single is None else te.const(single, indices.dtype)
        return data(*at[:axis], from_start(index, data.shape[axis]), *at[after:])

    return te.compute(replaced(data.shape, axis, *indices.shape), element, name="gather")


@operator("GatherElements", since=11)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normal_axis(axis, data.ndim)
    check_elementwise_indices(data, indices, axis)
    return te.compute(
        indices.shape,
        lambda *at: data(*replaced(at, axis, from_start(indices(*at), data.shape[axis]))),
        name="gather_elements",
    )


@operator("GatherND", since=11)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    check_choice(batch_dims, range(min(data.ndim, indices.ndim)), "batch_dims")
    sizes, outer, depth = shape_of(data), shape_of(indices)[:-1], int(indices.shape[-1])
    require(
        same_shape(sizes[:batch_dims], outer[:batch_dims]) & (batch_dims + depth <= data.ndim),
        f"indices {indices.shape} do not fit data {sizes}: the first {batch_dims} sizes must "
        f"be the same, and the last size of indices at most {data.ndim - batch_dims}",
    )

    def element(*at: Expr) -> Expr:
        which, within = at[: len(outer)], at[len(outer) :]
        chosen = (from_start(indices(*which, n), sizes[batch_dims + n]) for n in range(depth))
        return data(*at[:batch_dims], *chosen, *within)

    return te.compute((*outer, *sizes[batch_dims + depth :]), element, name="gather_nd")


@operator(
    "ReverseSequence",
    since=10,
    unspecified=("A length past the time axis is an error; a negative one reverses nothing.",),
)
def reverse_sequence(
    x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    check_rank(x, "the input", 2, or_more=True)
    check_choice((batch_axis, time_axis), ((0, 1), (1, 0)), "(batch_axis, time_axis)")
    require(
        same_shape(sequence_lens.shape, (x.shape[batch_axis],)),
        f"sequence_lens has the shape {sequence_lens.shape}, "
        f"but the batch has {x.shape[batch_axis]} sequences",
    )

    def element(*at: Expr) -> Expr:
        length, time = sequence_lens[at[batch_axis]], at[time_axis]
        return x(*replaced(at, time_axis, te.if_then_else(time < length, length - 1 - time, time)))

    return te.compute(x.shape, element, name="reverse_sequence")
