"""Operators that extend or trim a tensor at its borders."""

from collections.abc import Callable, Mapping
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.axes import normal_axes
from refcomp.kernels.operators.operands import check_choice, integers, listed_sizes, only_element
from refcomp.kernels.operators.slicing import SlicePositions, sliced
from refcomp.kernels.registry import operator
from refcomp.kernels.static import (
    Size,
    as_size,
    is_certain,
    larger,
    require,
    same_shape,
    shape_of,
    smaller,
    unwrapped,
)
from refcomp.te import Expr, Tensor

# For some axes, how many elements are added before and after. A negative number removes them.
Margins = Mapping[int, tuple[Size, Size]]


def _mirrored(position: Expr, size: Size) -> Expr:
    period = larger(2 * (size - 1), 1)
    return size - 1 - te.abs(position % period - (size - 1))


# For each mode, the element that stands at a position which may lie outside `range(size)`.
_SOURCES: dict[str, Callable[[Expr, Size], Expr]] = {
    "edge": lambda position, size: te.min(te.max(position, 0), size - 1),
    "reflect": _mirrored,
    "wrap": lambda position, size: position % size,
}


def _padded_shape(x: Tensor, margins: Margins) -> list[Size]:
    shape = [size + sum(margins.get(axis, ())) for axis, size in enumerate(shape_of(x))]
    require(
        te.all(*(size >= 0 for size in shape)),
        lambda: f"the pads leave the shape {tuple(shape)}, which has a negative extent",
    )
    return shape


def _without_zeros(margins: Margins) -> Margins:
    return {a: pair for a, pair in margins.items() if not is_certain(same_shape(pair, (0, 0)))}


def padded(x: Tensor, margins: Margins, value: Expr | None = None) -> Tensor:
    """`x` with margins that hold `value`, or zero."""
    margins = _without_zeros(margins)
    if not margins:
        return x

    def element(*at: Expr) -> Expr:
        source, inside = list(at), []
        for axis, (before, after) in margins.items():
            source[axis] = at[axis] if is_certain(before == 0) else at[axis] - before
            if not is_certain(before <= 0):
                inside.append(at[axis] >= before)
            if not is_certain(after <= 0):
                inside.append(at[axis] < x.shape[axis] + before)
        outside = te.const(0, x.dtype) if value is None else value
        return te.if_then_else(unwrapped(te.all(*inside)), x(*source), outside)

    return te.compute(_padded_shape(x, margins), element, name="pad")


def _extended(x: Tensor, margins: Margins, mode: str) -> Tensor:
    """`x` with margins that repeat its own elements."""
    sizes, kept = shape_of(x), {}
    added = _without_zeros({a: (larger(m[0], 0), larger(m[1], 0)) for a, m in margins.items()})
    for axis, (low, high) in margins.items():
        start = larger(-low, 0)
        kept[axis] = SlicePositions(start, sizes[axis] - start - larger(-high, 0))
        require(
            kept[axis].length >= smaller(sum(added.get(axis, ())), 1),
            f"axis {axis} of {sizes} has no elements left to {mode}-pad with",
        )
    x = sliced(x, kept)
    if not added:
        return x

    def element(*at: Expr) -> Expr:
        direct, repeated, inside = list(at), list(at), []
        for axis, (before, _) in added.items():
            position = direct[axis] = at[axis] - before
            repeated[axis] = _SOURCES[mode](position, kept[axis].length)
            inside += [position >= 0, position < kept[axis].length]
        if all(isinstance(kept[axis].length, int) for axis in added):
            return x(*repeated)
        # Only the margins pay for a division by an open size, and for a check of the subscript.
        return te.if_then_else(unwrapped(te.all(*inside)), x(*direct), x(*repeated))

    return te.compute(_padded_shape(x, added), element, name="pad")


def _listed_axes(axes: Any, rank: int) -> tuple[int, ...]:
    return normal_axes(range(rank) if axes is None else integers(axes, "axes"), rank)


_PAD_UNSPECIFIED = (
    "Negative pads remove elements before any are reflected, repeated or wrapped.",
    "A reflection that is wider than its axis turns again at each end, as in NumPy.",
)


@operator("Pad", since=11, unspecified=_PAD_UNSPECIFIED)
def pad(
    data: Tensor, pads: Any, constant_value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    check_choice(mode, ("constant", *_SOURCES), "mode")
    axes, widths = _listed_axes(axes, data.ndim), listed_sizes(pads, "pads", signed=True)
    if len(widths) != 2 * len(axes):
        raise ExprError(f"pads is {widths}, but must have two numbers for each of {len(axes)} axes")
    margins = {axis: (widths[n], widths[n + len(axes)]) for n, axis in enumerate(axes)}
    if mode != "constant":
        return _extended(data, margins, mode)
    value = 0 if constant_value is None else constant_value
    return padded(data, margins, only_element(value, "constant_value", data.dtype))


@operator("Pad", since=2, unspecified=_PAD_UNSPECIFIED)
def pad_2(data: Tensor, *, pads: list[int], value: float = 0.0, mode: str = "constant") -> Tensor:
    return pad(data, pads, value, mode=mode)


@operator("CenterCropPad", since=18)
def center_crop_pad(x: Tensor, shape: Any, *, axes: list[int] | None = None) -> Tensor:
    listed, wanted, sizes = (
        _listed_axes(axes, x.ndim),
        listed_sizes(shape, "the shape"),
        shape_of(x),
    )
    if len(wanted) != len(listed):
        raise ExprError(f"the shape {wanted} must have a size for each of the axes {list(listed)}")
    margins = {}
    for axis, size in zip(listed, wanted, strict=True):
        change = size - sizes[axis]
        before = as_size(te.truncdiv(change, 2))  # the odd element is added, or removed, at the end
        margins[axis] = (before, as_size(change - before))
    return padded(x, margins)
