"""Operators that extend or trim a tensor at its borders."""

from collections.abc import Callable, Mapping
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.axes import normal_axes
from refcomp.kernels.operators.operands import check_choice, integers, only_element
from refcomp.kernels.operators.slicing import sliced
from refcomp.kernels.registry import operator
from refcomp.kernels.static import shape_of
from refcomp.te import Expr, Tensor

# For some axes, how many elements are added before and after. A negative number removes them.
Margins = Mapping[int, tuple[int, int]]


def _mirrored(position: Expr, size: int) -> Expr:
    period = max(2 * (size - 1), 1)
    return size - 1 - te.abs(position % period - (size - 1))


# For each mode, the element that stands at a position which may lie outside `range(size)`.
_SOURCES: dict[str, Callable[[Expr, int], Expr]] = {
    "edge": lambda position, size: te.min(te.max(position, 0), size - 1),
    "reflect": _mirrored,
    "wrap": lambda position, size: position % size,
}


def _padded_shape(x: Tensor, margins: Margins) -> list[Expr]:
    return [size + sum(margins[a]) if a in margins else size for a, size in enumerate(x.shape)]


def padded(x: Tensor, margins: Margins, value: Expr | None = None) -> Tensor:
    """`x` with margins that hold `value`, or zero."""
    margins = {axis: margin for axis, margin in margins.items() if any(margin)}
    if not margins:
        return x

    def element(*at: Expr) -> Expr:
        source, inside = list(at), []
        for axis, (before, after) in margins.items():
            source[axis] = at[axis] - before if before else at[axis]
            if before > 0:
                inside.append(at[axis] >= before)
            if after > 0:
                inside.append(at[axis] < x.shape[axis] + before)
        outside = te.const(0, x.dtype) if value is None else value
        return te.if_then_else(te.all(*inside), x(*source), outside)

    return te.compute(_padded_shape(x, margins), element, name="pad")


def _extended(x: Tensor, margins: Margins, mode: str) -> Tensor:
    """`x` with margins that repeat its own elements."""
    sizes = shape_of(x)
    kept = {a: range(max(-low, 0), sizes[a] - max(-high, 0)) for a, (low, high) in margins.items()}
    added = {a: (max(low, 0), max(high, 0)) for a, (low, high) in margins.items()}
    for axis, (low, high) in margins.items():
        if not kept[axis] and (any(added[axis]) or sizes[axis] + low + high < 0):
            raise ExprError(f"axis {axis} of {sizes} has no elements left to {mode}-pad with")
    x, added = sliced(x, kept), {axis: margin for axis, margin in added.items() if any(margin)}
    if not added:
        return x

    def source(axis: int, index: Expr) -> Expr:
        return _SOURCES[mode](index - added[axis][0], len(kept[axis])) if axis in added else index

    return te.compute(
        _padded_shape(x, added), lambda *at: x(*map(source, range(x.ndim), at)), name="pad"
    )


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
    axes, widths = _listed_axes(axes, data.ndim), integers(pads, "pads")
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
    listed, wanted, sizes = _listed_axes(axes, x.ndim), integers(shape, "the shape"), shape_of(x)
    if len(wanted) != len(listed):
        raise ExprError(f"the shape {wanted} must have a size for each of the axes {list(listed)}")
    margins = {}
    for axis, size in zip(listed, wanted, strict=True):
        change = size - sizes[axis]
        before = int(change / 2)  # the odd element is added, or removed, at the end
        margins[axis] = (before, change - before)
    return padded(x, margins)
