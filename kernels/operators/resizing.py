"""Resize and Upsample. Interpolation is separable, so each axis is resampled in turn."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axes, replaced
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.interpolation import RADIUS
from refcomp.kernels.operators.operands import check_choice, listed_sizes
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.resampling import COORDINATES, ROUNDINGS, Axis, Resampler, real
from refcomp.kernels.registry import operator
from refcomp.kernels.static import (
    Size,
    as_size,
    is_certain,
    is_constant,
    is_known,
    larger,
    on_data,
    presume,
    quotient,
    require,
    shape_of,
    size_from,
    smaller,
    tabulated,
    value_of,
)
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise


def _extrapolated(y: Tensor, axis: Axis, coordinates: Tensor, value: float) -> Tensor:
    def is_inside(o: Expr) -> Expr:
        return (coordinates[o] >= 0) & (coordinates[o] <= axis.old - 1)

    kept = tabulated(te.compute(coordinates.shape, is_inside, "inside"))
    if is_constant(kept) and value_of(kept).all():
        return y
    filler = te.cast(value, y.dtype)
    return te.compute(
        y.shape, lambda *at: te.if_then_else(kept[at[axis.number]], y(*at), filler), "extrapolated"
    )


def _shrinking_first(axis: Axis) -> tuple[float, int]:
    """That leaves less to do for the axes after it."""
    return 1 if isinstance(axis.scale, Expr) else axis.scale, -axis.number


def _resized(x: Tensor, axes: Sequence[Axis], how: Resampler, extrapolation: float = 0.0) -> Tensor:
    check_choice(how.mode, RADIUS, "mode")
    check_choice(how.transformation, COORDINATES, "coordinate_transformation_mode")
    rounds = how.mode != "nearest" and not dtypes.is_float(x.dtype)
    y = x if how.mode == "nearest" else narrowed(x, "float64") if rounds else widened(x)
    axes = sorted(axes, key=_shrinking_first)
    for axis in axes:
        if is_certain(axis.new == 0):
            y = filled(replaced(y.shape, axis.number, 0), 0, y.dtype)
            continue
        require(
            smaller(axis.new, 1) <= axis.old,
            f"axis {axis.number} is empty, so cannot be resized to {axis.new}",
        )
        y = how.resampled(y, axis)
    if how.transformation == "tf_crop_and_resize":
        for axis in axes:
            y = _extrapolated(y, axis, how.coordinates(axis), extrapolation)
    return narrowed(elementwise(te.round, y, name="rounded") if rounds else y, x.dtype)


def _floats(operand: Any, what: str, count: int) -> list[Any]:
    """The values of an operand, or none if it is left out or empty, which mean the same.

    Those that only a run can give are expressions.
    """
    if operand is None or is_known(operand):
        values = [] if operand is None else value_of(operand).ravel().tolist()
        are_finite = np.isfinite(values).all()
    else:
        values = [real(operand(*at)) for at in np.ndindex(*map(int, operand.shape))]
        are_finite = te.all(*map(te.isfinite, values))
    require(
        len(values) in (0, count) and on_data(are_finite),
        f"{what} needs {count} finite values, but is {values}",
    )
    return values


def _scaled(size: Size, scale: Any) -> Size:
    """The floor of the product in float32, where 10 times 0.7 is 7, though that scale is less.

    The simple fraction that a scale was rounded from gives the same, if it was not rounded down by
    more than any product is rounded up, and if the size is too small for the difference to add up.
    """
    if not isinstance(scale, Expr):
        simple = Fraction(scale).limit_denominator(1000)
        if scale == int(scale) or (
            -(2.0**-25) * simple < Fraction(scale) - simple <= 2.0**-24 * simple
            and presume(size < 2**22 // simple.numerator)
        ):
            return as_size(size * simple.numerator // simple.denominator)
    product = real(size) * scale
    is_whole = real(product.astype("float32")) == te.ceil(product)
    return size_from(te.if_then_else(is_whole, te.ceil(product), te.floor(product)))


def _by_scales(x: Tensor, numbers: Sequence[int], scales: Sequence[Any]) -> list[Axis]:
    are_positive = te.all(*(scale > 0 for scale in scales))
    require(on_data(are_positive), f"scales must be positive: got {scales}")
    axes = []
    for number, scale in zip(numbers, scales, strict=True):
        # A model that computes its scales leaves the batch and the channels alone all the same.
        if number < 2 < x.ndim and presume(on_data(scale == 1)):
            scale = 1
        old = shape_of(x)[number]
        axes.append(Axis(number, old, _scaled(old, scale), scale))
    return axes


def _ratio(new: Size, old: Size) -> tuple[Size, Size]:
    whole = 0 if is_certain(old == 0) else quotient(new, old)
    return (
        (whole, 1)
        if isinstance(whole, int) and is_certain(new == whole * old) and whole
        else (new, larger(old, 1))
    )


def _by_sizes(x: Tensor, numbers: Sequence[int], news: Sequence[Size], policy: str) -> list[Axis]:
    require(len(news) == len(numbers), f"sizes needs {len(numbers)} values, but is {news}")
    olds = [shape_of(x)[number] for number in numbers]
    if policy == "stretch":
        return [
            Axis(n, old, new, *_ratio(new, old))
            for n, old, new in zip(numbers, olds, news, strict=True)
        ]
    top, bottom = news[0], larger(olds[0], 1)
    for new, old in zip(news[1:], (larger(old, 1) for old in olds[1:]), strict=True):
        wins = new * bottom < top * old if policy == "not_larger" else new * bottom > top * old
        top, bottom = (
            as_size(te.if_then_else(wins, *pair)) for pair in ((new, top), (old, bottom))
        )
    return [
        Axis(number, old, as_size((2 * old * top + bottom) // (2 * bottom)), top, bottom)
        for number, old in zip(numbers, olds, strict=True)
    ]


_SIZE = "A size is the floor of the product in float32: 10 by 0.7 gives 7."
_INTEGERS = "Integers are interpolated in float64, then rounded to even and saturated."


@operator(
    "Resize",
    since=11,
    unspecified=(
        _SIZE,
        _INTEGERS,
        "A coordinate within float32 rounding of a tie counts as that tie.",
        "Against the text, and as in ONNX's shape inference, a crop does not change the size.",
        "An infinity gives NaN where it meets a weight of zero.",
    ),
)
def resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    check_choice(nearest_mode, ROUNDINGS, "nearest_mode")
    policy, transformation = keep_aspect_ratio_policy, coordinate_transformation_mode
    check_choice(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy")
    numbers = normal_axes(axes or range(x.ndim), x.ndim)
    count, crops = len(numbers), transformation == "tf_crop_and_resize"
    box = _floats(roi if crops else None, "roi", 2 * count) or [0.0] * count + [1.0] * count
    factors = _floats(scales, "scales", count)
    news = [] if sizes is None else listed_sizes(sizes, "sizes")
    if count and bool(factors) == bool(news):
        raise ExprError("give exactly one of scales and sizes")
    whole = _by_sizes(x, numbers, news, policy) if news else _by_scales(x, numbers, factors)
    changes = [replace(axis, start=box[n], end=box[count + n]) for n, axis in enumerate(whole)]
    rounding = ROUNDINGS[nearest_mode]
    how = Resampler(mode, transformation, rounding, cubic_coeff_a, antialias, exclude_outside)
    return _resized(x, changes, how, extrapolation_value)


_ASYMMETRIC = (
    _SIZE,
    _INTEGERS,
    "Output x lies at x / scale; the nearest is below that when enlarging, and above if shrinking.",
)


@operator("Upsample", since=9, unspecified=_ASYMMETRIC)
@operator("Resize", since=10, unspecified=_ASYMMETRIC)
def resize_10(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    check_choice(mode, ("nearest", "linear"), "mode")

    def rounding(axis: Axis, coordinate: Expr) -> Expr:
        return te.if_then_else(axis.scale < 1, te.ceil(coordinate), te.floor(coordinate))

    factors = _floats(scales, "scales", x.ndim)
    require(len(factors) == x.ndim, "scales is empty, but needs a value for each axis")
    changes = _by_scales(x, range(x.ndim), factors)
    return _resized(x, changes, Resampler(mode, "asymmetric", rounding))


@operator("Upsample", since=7, unspecified=_ASYMMETRIC)
def upsample_7(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return resize_10(x, scales, mode=mode)
