"""Operators that cut tensors apart and join them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir.constants import exact
from refcomp.ir.dtypes import MAX_SIZE, is_integer
from refcomp.kernels.operators.axes import normal_axes, normal_axis, replaced
from refcomp.kernels.operators.gathering import from_start
from refcomp.kernels.operators.operands import integers, listed_sizes
from refcomp.kernels.registry import operator
from refcomp.kernels.static import (
    Size,
    as_size,
    entries_of,
    is_certain,
    larger,
    require,
    same_shape,
    shape_of,
    size_from,
    smaller,
    unwrapped,
)
from refcomp.te import Expr, Tensor


class SlicePositions(NamedTuple):
    """`length` positions, `step` apart, from `start` on. Unlike in a `range`, they may be open."""

    start: Size
    length: Size
    step: int = 1

    def position(self, index: Expr) -> Any:
        """Where the position of this number lies."""
        if is_certain(self.length == 0):
            return index
        if is_certain(self.length == 1):
            return self.start
        scaled = index if self.step == 1 else index * self.step
        return scaled if is_certain(self.start == 0) else scaled + self.start

    def is_all_of(self, size: Size) -> bool:
        """Whether it certainly has each position of an axis, in order."""
        in_order = is_certain(self.start == 0) and (self.step == 1 or is_certain(size == 1))
        return is_certain(self.length == size) and (in_order or is_certain(size == 0))


def sliced(x: Tensor, spans: Mapping[int, SlicePositions]) -> Tensor:
    """`x` at the positions that `spans` gives for some of its axes."""
    sizes = shape_of(x)
    cuts = {axis: span for axis, span in spans.items() if not span.is_all_of(sizes[axis])}
    if not cuts:
        return x
    return te.compute(
        [cuts[axis].length if axis in cuts else size for axis, size in enumerate(sizes)],
        lambda *at: x(
            *(cuts[axis].position(i) if axis in cuts else i for axis, i in enumerate(at))
        ),
        name="slice",
    )


def _span(start: Any, end: Any, step: int, size: Size) -> SlicePositions:
    """What Slice takes of an axis. Unlike in Python, it may go backward from before the start.

    Of a bound that comes from data, as in a loop's `x[i : i + 1]`, only the length is asked for,
    so one kernel serves wherever it starts.
    """
    far = (size if isinstance(size, int) else MAX_SIZE) + 1  # so that nothing below overflows
    step = max(-far, min(step, far))

    def within(bound: Any, least: Size, most: Size, needs: tuple[bool, bool]) -> Any:
        if isinstance(bound, Expr) and not exact(bound.node):
            return te.min(te.max(from_start(bound, size), least), most)
        bound = larger(-far, smaller(bound, far)) if isinstance(bound, int) else bound
        bound = as_size(te.if_then_else(bound < 0, bound + size, bound))
        bound = larger(bound, least) if needs[0] else bound
        return smaller(bound, most) if needs[1] else bound

    # A bound is left where it is if moving it would only turn a negative length into 0.
    if step > 0:
        first, stop = within(start, 0, size, (True, False)), within(end, 0, size, (False, True))
    else:
        first = within(start, 0, size - 1, (True, True))
        stop = within(end, -1, size - 1, (True, False))
    distance = stop - first if step > 0 else first - stop
    return SlicePositions(
        first, size_from(te.max((distance + abs(step) - 1) // abs(step), 0)), step
    )


def _bounds(operand: Any, what: str) -> list[Any]:
    is_vector = isinstance(operand, Tensor) and operand.ndim == 1 and is_integer(operand.dtype)
    return entries_of(operand) if is_vector else listed_sizes(operand, what, signed=True)


@operator("Slice")
def slice_1(
    data: Tensor, *, starts: list[int], ends: list[int], axes: list[int] | None = None
) -> Tensor:
    return slice_(data, starts, ends, axes)


@operator("Slice", since=10, unspecified=("An axis that is listed twice is an error.",))
def slice_(data: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = _bounds(starts, "starts"), _bounds(ends, "ends")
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
    bounds = zip(axes, starts, ends, steps, strict=True)
    return sliced(data, {a: _span(start, end, step, sizes[a]) for a, start, end, step in bounds})


def pieces(x: Tensor, axis: int, lengths: Sequence[Size]) -> tuple[Tensor, ...]:
    """`x` cut along `axis` into parts of these lengths."""
    size = shape_of(x)[axis]
    require(
        te.all(sum(lengths) == size, *(length >= 0 for length in lengths)),
        lambda: f"cannot split {size} elements into parts of {list(lengths)}",
    )
    starts = map(as_size, accumulate(lengths, initial=0))
    return tuple(
        sliced(x, {axis: SlicePositions(*part)}) for part in zip(starts, lengths, strict=False)
    )


def _split(x: Tensor, split: Any, axis: int, parts: int | None, even: bool) -> tuple[Tensor, ...]:
    axis = normal_axis(axis, x.ndim)
    if split is not None:
        lengths = listed_sizes(split, "split", signed=True)
        if parts not in (None, len(lengths)):
            raise ExprError(f"split lists {len(lengths)} lengths for {parts} outputs")
        return pieces(x, axis, lengths)
    if parts is None or parts < 1:
        raise ExprError("Split needs either split, or a positive num_outputs")
    size = shape_of(x)[axis]
    length = size // parts if even else (size + parts - 1) // parts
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

    def unlike() -> str:
        listed = ", ".join(dict.fromkeys(f"{x.dtype} {x.shape}" for x in inputs))
        return f"cannot concatenate {listed}: they may differ only along axis {axis}"

    for x in inputs[1:]:
        require((x.dtype, x.ndim) == (first.dtype, first.ndim), unlike)
        require(same_shape(replaced(shape_of(x), axis), replaced(shape_of(first), axis)), unlike)
    parts = [x for x in inputs if not is_certain(x.shape[axis] == 0)] or [first]
    if len(parts) == 1:
        return parts[0]
    starts = [te.const(0), *accumulate(x.shape[axis] for x in parts)]

    def element(at: tuple[Expr, ...], low: int, high: int) -> Expr:
        """A binary search among `parts[low:high]`, so that many inputs nest only a little."""
        if high - low == 1:
            return parts[low](*replaced(at, axis, at[axis] - starts[low] if low else at[axis]))
        middle = (low + high) // 2
        is_early = unwrapped(at[axis] < starts[middle])
        return te.if_then_else(is_early, element(at, low, middle), element(at, middle, high))

    extents = replaced(first.shape, axis, starts[-1])
    return te.compute(extents, lambda *at: element(at, 0, len(parts)), name="concat")
