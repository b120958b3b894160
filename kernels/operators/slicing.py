"""Operators that cut tensors apart and join them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.axes import normal_axes, normal_axis, replaced
from refcomp.kernels.operators.gathering import from_start
from refcomp.kernels.operators.operands import integers
from refcomp.kernels.registry import operator
from refcomp.kernels.static import shape_of, value_of
from refcomp.te import Expr, Tensor
from refcomp.te.tensor import ConstantOp


def sliced(x: Tensor, ranges: Mapping[int, range]) -> Tensor:
    """`x` at the positions that `ranges` gives for some of its axes."""
    sizes = shape_of(x)
    cuts = {axis: kept for axis, kept in ranges.items() if kept != range(sizes[axis])}
    if not cuts:
        return x

    def position(kept: range | None, index: Expr) -> Expr | int:
        if not kept:
            return index
        if len(kept) == 1:  # its step may be anything, up to the limits of int64
            return kept.start
        scaled = index if kept.step == 1 else index * kept.step
        return scaled + kept.start if kept.start else scaled

    return te.compute(
        [len(cuts.get(axis, range(size))) for axis, size in enumerate(sizes)],
        lambda *at: x(*(position(cuts.get(axis), index) for axis, index in enumerate(at))),
        name="slice",
    )


def _clamped(start: Any, end: Any, step: int, size: int) -> list[Any]:
    """The bounds, as numbers or as expressions, moved into an axis of `size` elements.

    Unlike in Python, a backward slice that starts before the first element starts at it.
    """
    least_end, last = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Any, least: int) -> Any:
        if isinstance(bound, Expr):
            return te.min(te.max(from_start(bound, size), least), last)
        return min(max(bound + size if bound < 0 else bound, least), last)

    return [clamped(start, 0), clamped(end, least_end)]


def _length(first: Expr, end: Expr, step: int) -> int:
    return int(value_of(te.compute((), lambda: te.max(-((first - end) // step), 0), "length")))


def _moving_slice(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Sequence[int], steps: Sequence[int]
) -> Tensor:
    """A slice whose start comes from data, as in a loop's `x[i : i + 1]`.

    Only its lengths are asked for, so one kernel serves wherever it starts.
    """
    sizes, firsts = list(shape_of(x)), {}
    for n, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        step = max(-sizes[axis] - 1, min(step, sizes[axis] + 1))  # no longer step can overflow
        first, end = _clamped(starts[n], ends[n], step, sizes[axis])
        sizes[axis], firsts[axis] = _length(first, end, step), (first, step)

    def position(axis: int, index: Expr) -> Expr:
        return firsts[axis][0] + index * firsts[axis][1] if axis in firsts else index

    return te.compute(sizes, lambda *at: x(*map(position, range(x.ndim), at)), name="slice")


@operator("Slice")
def slice_1(
    data: Tensor, *, starts: list[int], ends: list[int], axes: list[int] | None = None
) -> Tensor:
    return slice_(data, starts, ends, axes)


@operator("Slice", since=10, unspecified=("An axis that is listed twice is an error.",))
def slice_(data: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    are_vectors = all(isinstance(bound, Tensor) and bound.ndim == 1 for bound in (starts, ends))
    if is_moving := are_vectors and not isinstance(starts.op, ConstantOp):
        counts = [*shape_of(starts), *shape_of(ends)]
    else:
        starts, ends = integers(starts, "starts"), integers(ends, "ends")
        counts = [len(starts), len(ends)]
    axes = range(counts[0]) if axes is None else integers(axes, "axes")
    steps = [1] * counts[0] if steps is None else integers(steps, "steps")
    if len({*counts, len(axes), len(steps)}) > 1:
        raise ExprError(
            f"starts, ends, axes and steps differ in length: {[*counts, len(axes), len(steps)]}"
        )
    if 0 in steps:
        raise ExprError(f"steps is {steps}, but a step cannot be 0")
    axes, sizes = normal_axes(axes, data.ndim), shape_of(data)
    if is_moving:
        return _moving_slice(data, starts, ends, axes, steps)
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        first, stop = _clamped(start, end, step, sizes[axis])
        ranges[axis] = range(first, stop, step)
    return sliced(data, ranges)


def pieces(x: Tensor, axis: int, lengths: Sequence[int]) -> tuple[Tensor, ...]:
    """`x` cut along `axis` into parts of these lengths."""
    size = shape_of(x)[axis]
    if sum(lengths) != size or min(lengths, default=0) < 0:
        raise ExprError(f"cannot split {size} elements into parts of {list(lengths)}")
    bounds = pairwise(accumulate(lengths, initial=0))
    return tuple(sliced(x, {axis: range(start, end)}) for start, end in bounds)


def _split(x: Tensor, split: Any, axis: int, parts: int | None, even: bool) -> tuple[Tensor, ...]:
    axis = normal_axis(axis, x.ndim)
    if split is not None:
        lengths = integers(split, "split")
        if parts not in (None, len(lengths)):
            raise ExprError(f"split lists {len(lengths)} lengths for {parts} outputs")
        return pieces(x, axis, lengths)
    if parts is None or parts < 1:
        raise ExprError("Split needs either split, or a positive num_outputs")
    size = shape_of(x)[axis]
    length = -(-size // parts)
    last = length if even else size - length * (parts - 1)
    return pieces(x, axis, [length] * (parts - 1) + [last])


@operator("Split", since=2)
def split_2(
    x: Tensor, *, split: list[int] | None = None, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    return _split(x, split, axis, num_outputs, even=True)


@operator("Split", since=13)
def split_13(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    """Without `split`, the parts must come out equal."""
    return _split(x, split, axis, num_outputs, even=True)


@operator(
    "Split",
    since=18,
    unspecified=("It is an error if the parts before the last use up more than the input.",),
)
def split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    """Without `split`, the last part may be shorter than the others."""
    return _split(x, split, axis, num_outputs, even=False)


@operator("Concat", since=4)
def concat(*inputs: Tensor, axis: int) -> Tensor:
    if not inputs:
        raise ExprError("there must be at least one tensor to concatenate")
    first = inputs[0]
    axis = normal_axis(axis, first.ndim)
    kinds = {(x.dtype, x.ndim, replaced(x.extents, axis)) for x in inputs}
    if len(kinds) > 1:
        listed = ", ".join(dict.fromkeys(f"{x.dtype} {x.shape}" for x in inputs))
        raise ExprError(f"cannot concatenate {listed}: they may differ only along axis {axis}")
    parts = [x for x in inputs if x.shape[axis] != 0] or [first]
    if len(parts) == 1:
        return parts[0]
    starts = [te.const(0), *accumulate(x.shape[axis] for x in parts)]

    def element(at: tuple[Expr, ...], low: int, high: int) -> Expr:
        """A binary search among `parts[low:high]`, so that many inputs nest only a little."""
        if high - low == 1:
            return parts[low](*replaced(at, axis, at[axis] - starts[low] if low else at[axis]))
        middle = (low + high) // 2
        return te.if_then_else(
            at[axis] < starts[middle], element(at, low, middle), element(at, middle, high)
        )

    extents = replaced(first.shape, axis, starts[-1])
    return te.compute(extents, lambda *at: element(at, 0, len(parts)), name="concat")
