"""Resize and Upsample. Interpolation is separable, so each axis is resampled in turn.

Which inputs an output reads, and with what weights, follows from the shapes and the attributes.
So both are tables, worked out in float64 when the operator is defined.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.axes import normal_axes, replaced
from refcomp.kernels.operators.creation import filled
from refcomp.kernels.operators.interpolation import RADIUS, cubic_far, cubic_near
from refcomp.kernels.operators.operands import check_choice
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.registry import operator
from refcomp.kernels.static import shape_of, value_of
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise

Table = NDArray[Any]


@dataclass(frozen=True)
class _Axis:
    """Axis `number` goes from `old` elements to `new`. A crop takes `start` to `end` of it."""

    number: int
    old: int
    new: int
    scale: Fraction
    start: float = 0.0
    end: float = 1.0

    def unscaled(self, offset: float) -> Table:
        """`(x + offset) / scale` for each output `x`. One division keeps a tie exact."""
        return (np.arange(self.new) + offset) * self.scale.denominator / self.scale.numerator

    def spanning(self, start: float, end: float) -> Table:
        """Evenly spaced points between these fractions of the way from first to last input."""
        steps = np.arange(self.new) * (end - start) * (self.old - 1) / max(self.new - 1, 1)
        return start * (self.old - 1) + steps


def _cropped(axis: _Axis) -> Table:
    middle = (axis.start + axis.end) / 2
    return axis.spanning(axis.start, axis.end) if axis.new > 1 else axis.spanning(middle, middle)


# Where each output lies among the inputs, by coordinate_transformation_mode.
_COORDINATES: dict[str, Callable[[_Axis], Table]] = {
    "half_pixel": lambda a: a.unscaled(0.5) - 0.5,
    "half_pixel_symmetric": lambda a: a.unscaled(0.5 - a.new / 2) + (a.old - 1) / 2,
    "pytorch_half_pixel": lambda a: a.unscaled(0.5) - 0.5 if a.new > 1 else np.zeros(a.new),
    "tf_half_pixel_for_nn": lambda a: a.unscaled(0.5),
    "asymmetric": lambda a: a.unscaled(0),
    "align_corners": lambda a: a.spanning(0, 1),
    "tf_crop_and_resize": _cropped,
}
_ROUNDINGS: dict[str, Callable[[Table], Table]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _snapped(coordinates: Table) -> Table:
    """A coordinate that misses a tie only because scales and crops are float32 is that tie."""
    ties = np.round(2 * coordinates) / 2
    tolerance = np.minimum((np.abs(ties) + 0.5) * 2.0**-24, 2.0**-12)
    return np.where(np.abs(coordinates - ties) <= tolerance, ties, coordinates)


def _picked(x: Tensor, axis: _Axis, nearest: Table) -> Tensor:
    """The elements of `x` at `nearest`. A whole factor needs no table."""
    sources, outputs = np.clip(nearest, 0, axis.old - 1).astype(np.int64), np.arange(axis.new)
    if np.array_equal(sources, np.arange(axis.old)):
        return x
    factor, table = max(axis.new // axis.old, 1), te.constant(sources, "sources")
    repeats = np.array_equal(sources, outputs // factor)

    def element(*at: Expr) -> Expr:
        source = at[axis.number] // factor if repeats else table[at[axis.number]]
        return x(*replaced(at, axis.number, source))

    return te.compute(replaced(x.shape, axis.number, axis.new), element, "resize")


@dataclass(frozen=True)
class _Filter:
    """How the inputs around a point are weighted."""

    mode: str
    cubic_coefficient: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0

    def tables(self, axis: _Axis, coordinates: Table) -> tuple[Table, Table]:
        """The inputs of each output, and their weights. The edges repeat for ever."""
        squeeze = min(float(axis.scale), 1) if self.antialias else 1
        radius = math.ceil(RADIUS[self.mode] / squeeze)
        sources = np.floor(coordinates)[:, None] + np.arange(1 - radius, 1 + radius)
        distance = np.abs(sources - coordinates[:, None]) * squeeze
        if self.mode == "linear":
            weights = np.maximum(1 - distance, 0)
        else:
            pieces = [piece(distance, self.cubic_coefficient) for piece in (cubic_near, cubic_far)]
            weights = np.select([distance < 1, distance < 2], pieces)
        if self.exclude_outside:
            weights = np.where((sources >= 0) & (sources < axis.old), weights, 0)
        total = weights.sum(axis=1, keepdims=True)
        weights = weights / np.where(total == 0, 1, total)
        # A tap of no weight reads the heaviest one's input, so that a NaN beside it stays there.
        heaviest = np.take_along_axis(sources, weights.argmax(axis=1)[:, None], axis=1)
        sources = np.where(weights == 0, heaviest, sources)
        return np.clip(sources, 0, axis.old - 1).astype(np.int64), weights


def _blended(x: Tensor, axis: _Axis, sources: Table, weights: Table) -> Tensor:
    if np.isin(weights, (0, 1)).all() and (weights.sum(axis=1) == 1).all():
        return _picked(x, axis, sources[:, 0])
    source, weight = (
        te.constant(sources, "sources"),
        te.constant(weights.astype(x.dtype), "weights"),
    )
    k = te.reduce_axis((0, weights.shape[1]), "k")

    def element(*at: Expr) -> Any:
        o = at[axis.number]
        return te.sum(x(*replaced(at, axis.number, source[o, k])) * weight[o, k], axis=k)

    return te.compute(replaced(x.shape, axis.number, axis.new), element, "resize")


def _extrapolated(y: Tensor, axis: _Axis, coordinates: Table, value: float) -> Tensor:
    inside = (coordinates >= 0) & (coordinates <= axis.old - 1)
    if inside.all():
        return y
    kept, filler = te.constant(inside, "inside"), te.cast(value, y.dtype)
    return te.compute(
        y.shape, lambda *at: te.if_then_else(kept[at[axis.number]], y(*at), filler), "extrapolated"
    )


def _resampled(
    x: Tensor,
    axes: Sequence[_Axis],
    transformation: str,
    blend: _Filter,
    rounding: Callable[[_Axis], str],
    extrapolation: float = 0.0,
) -> Tensor:
    check_choice(blend.mode, RADIUS, "mode")
    check_choice(transformation, _COORDINATES, "coordinate_transformation_mode")
    rounds = blend.mode != "nearest" and not dtypes.is_float(x.dtype)
    y = x if blend.mode == "nearest" else narrowed(x, "float64") if rounds else widened(x)
    placed = []
    for axis in sorted(axes, key=lambda a: (a.scale, -a.number)):  # shrink first: less to do after
        if not axis.new:
            y = filled(replaced(y.shape, axis.number, 0), 0, y.dtype)
            continue
        if not axis.old:
            raise ExprError(f"axis {axis.number} is empty, so cannot be resized to {axis.new}")
        coordinates = _snapped(_COORDINATES[transformation](axis))
        placed.append((axis, coordinates))
        if blend.mode == "nearest":
            y = _picked(y, axis, _ROUNDINGS[rounding(axis)](coordinates))
        else:
            y = _blended(y, axis, *blend.tables(axis, coordinates))
    if transformation == "tf_crop_and_resize":
        for axis, coordinates in placed:
            y = _extrapolated(y, axis, coordinates, extrapolation)
    return narrowed(elementwise(te.round, y, name="rounded") if rounds else y, x.dtype)


def _listed(operand: Any, what: str, count: int) -> list[Any]:
    """The values of an operand, or none if it is left out or empty, which mean the same."""
    values = [] if operand is None else value_of(operand).ravel().tolist()
    if len(values) not in (0, count) or not np.isfinite(values).all():
        raise ExprError(f"{what} needs {count} finite values, but is {values}")
    return values


def _scaled(size: int, scale: float) -> int:
    """The floor of the product in float32, where 10 times 0.7 is 7, though that scale is less."""
    above = math.ceil(size * scale)
    return above if float(np.float32(size * scale)) == above else math.floor(size * scale)


def _targets(
    olds: Sequence[int], scales: Any, sizes: Any, policy: str
) -> list[tuple[int, Fraction]]:
    """The new size and the scale of each axis."""
    check_choice(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy")
    factors, news = _listed(scales, "scales", len(olds)), _listed(sizes, "sizes", len(olds))
    if olds and bool(factors) == bool(news):
        raise ExprError("give exactly one of scales and sizes")
    if min(factors, default=1) <= 0 or min(news, default=0) < 0:
        raise ExprError(f"scales must be positive and sizes not negative: got {factors or news}")
    if factors:
        return [(_scaled(old, f), Fraction(f)) for old, f in zip(olds, factors, strict=True)]
    ratios = [Fraction(new, old or 1) for old, new in zip(olds, news, strict=True)]
    if policy == "stretch":
        return list(zip(news, ratios, strict=True))
    scale = (min if policy == "not_larger" else max)(ratios)
    return [(math.floor(old * scale + Fraction(1, 2)), scale) for old in olds]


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
    check_choice(nearest_mode, _ROUNDINGS, "nearest_mode")
    numbers = normal_axes(axes or range(x.ndim), x.ndim)
    olds, count = [shape_of(x)[number] for number in numbers], len(numbers)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    box = _listed(roi if crops else None, "roi", 2 * count) or [0.0] * count + [1.0] * count
    targets = _targets(olds, scales, sizes, keep_aspect_ratio_policy)
    changes = [_Axis(numbers[i], olds[i], *targets[i], *box[i::count]) for i in range(count)]
    blend = _Filter(mode, cubic_coeff_a, antialias, exclude_outside)
    transformation = coordinate_transformation_mode
    return _resampled(
        x, changes, transformation, blend, lambda _: nearest_mode, extrapolation_value
    )


_ASYMMETRIC = (
    _SIZE,
    _INTEGERS,
    "Output x lies at x / scale; the nearest is below that when enlarging, and above if shrinking.",
)


@operator("Upsample", since=9, unspecified=_ASYMMETRIC)
@operator("Resize", since=10, unspecified=_ASYMMETRIC)
def resize_10(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    check_choice(mode, ("nearest", "linear"), "mode")
    olds = shape_of(x)
    targets = _targets(olds, scales, None, "stretch")
    changes = [_Axis(number, olds[number], *target) for number, target in enumerate(targets)]
    return _resampled(
        x, changes, "asymmetric", _Filter(mode), lambda axis: "ceil" if axis.scale < 1 else "floor"
    )


@operator("Upsample", since=7, unspecified=_ASYMMETRIC)
def upsample_7(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return resize_10(x, scales, mode=mode)
