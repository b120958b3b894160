"""Resampling one axis: where each output lies among the inputs, and how it weights them.

Both follow from the sizes and the attributes, so they are tables, computed in float64. With fixed
sizes the tables are constants, and otherwise each call works them out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refcomp import te
from refcomp.kernels.operators.axes import replaced
from refcomp.kernels.operators.interpolation import RADIUS, clamped, cubic_far, cubic_near
from refcomp.kernels.operators.reductions import reduce_sum
from refcomp.kernels.static import (
    Size,
    is_certain,
    is_constant,
    larger,
    size_from,
    tabulated,
    value_of,
)
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise


def real(number: Any) -> Expr:
    """A Python number, a size or an element, as a float64."""
    return te.const(number, "float64")


@dataclass(frozen=True)
class Axis:
    """Axis `number` goes from `old` elements to `new`, at the scale `numerator / denominator`.

    A crop takes `start` to `end` of it. Each of the last four is a number or an expression.
    """

    number: int
    old: Size
    new: Size
    numerator: Any
    denominator: Any = 1
    start: Any = 0.0
    end: Any = 1.0

    @property
    def scale(self) -> Any:
        """A Python float, if it is known now."""
        if isinstance(self.numerator, Expr) or isinstance(self.denominator, Expr):
            return real(self.numerator) / real(self.denominator)
        return self.numerator / self.denominator

    def unscaled(self, x: Expr) -> Expr:
        """`x / scale`. One division keeps a tie exact."""
        return x * real(self.denominator) / real(self.numerator)

    def spanning(self, x: Expr, start: Any, end: Any) -> Expr:
        """Evenly spaced points between these fractions of the way from first to last input."""
        last = real(self.old - 1)
        return start * last + x * (end - start) * last / larger(self.new - 1, 1)


def _cropped(axis: Axis, x: Expr) -> Expr:
    middle = (axis.start + axis.end) / 2
    several, one = axis.spanning(x, axis.start, axis.end), axis.spanning(x, middle, middle)
    return te.if_then_else(axis.new > 1, several, one)


# Where output `x` lies among the inputs, by coordinate_transformation_mode.
COORDINATES: dict[str, Callable[[Axis, Expr], Expr]] = {
    "half_pixel": lambda a, x: a.unscaled(x + 0.5) - 0.5,
    "half_pixel_symmetric": lambda a, x: (
        a.unscaled(x + (0.5 - real(a.new) / 2)) + real(a.old - 1) / 2
    ),
    "pytorch_half_pixel": lambda a, x: te.if_then_else(a.new > 1, a.unscaled(x + 0.5) - 0.5, 0),
    "tf_half_pixel_for_nn": lambda a, x: a.unscaled(x + 0.5),
    "asymmetric": Axis.unscaled,
    "align_corners": lambda a, x: a.spanning(x, 0, 1),
    "tf_crop_and_resize": _cropped,
}
ROUNDINGS: dict[str, Callable[[Axis, Expr], Expr]] = {
    "round_prefer_floor": lambda _, x: te.ceil(x - 0.5),
    "round_prefer_ceil": lambda _, x: te.floor(x + 0.5),
    "floor": lambda _, x: te.floor(x),
    "ceil": lambda _, x: te.ceil(x),
}


def _snapped(coordinate: Expr) -> Expr:
    """A coordinate that misses a tie only because scales and crops are float32 is that tie."""
    tie = te.round(2 * coordinate) / 2
    tolerance = te.min((abs(tie) + 0.5) * 2.0**-24, 2.0**-12)
    return te.if_then_else(abs(coordinate - tie) <= tolerance, tie, coordinate)


def _within(position: Expr, axis: Axis) -> Expr:
    """The input at a whole position. The edges repeat for ever."""
    return clamped(position.astype("int64"), 0, axis.old - 1)


def _picked(x: Tensor, axis: Axis, source: Callable[[Expr], Expr]) -> Tensor:
    def element(*at: Expr) -> Expr:
        return x(*replaced(at, axis.number, source(at[axis.number])))

    return te.compute(replaced(x.shape, axis.number, axis.new), element, "resize")


def _blended(x: Tensor, axis: Axis, sources: Tensor, weights: Tensor) -> Tensor:
    k = te.reduce_axis((0, weights.shape[1]), "k")

    def element(*at: Expr) -> Any:
        o = at[axis.number]
        return te.sum(x(*replaced(at, axis.number, sources[o, k])) * weights[o, k], axis=k)

    return te.compute(replaced(x.shape, axis.number, axis.new), element, "resize")


@dataclass(frozen=True)
class Resampler:
    """Where the outputs lie, and how the inputs around each are weighted."""

    mode: str
    transformation: str
    rounding: Callable[[Axis, Expr], Expr]
    cubic_coefficient: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0

    def coordinates(self, axis: Axis) -> Tensor:
        """Where each output lies among the inputs."""
        place = COORDINATES[self.transformation]
        return te.compute((axis.new,), lambda o: _snapped(place(axis, real(o))), "coordinates")

    def _weight(self, distance: Expr) -> Expr:
        if self.mode == "linear":
            return te.max(1 - distance, 0)
        near, far = (piece(distance, self.cubic_coefficient) for piece in (cubic_near, cubic_far))
        return te.if_then_else(distance < 1, near, te.if_then_else(distance < 2, far, 0))

    def _taps(self, axis: Axis) -> tuple[Tensor, Tensor]:
        """The inputs of each output, and their weights."""
        coordinates, squeeze, radius = tabulated(self.coordinates(axis)), real(1), RADIUS[self.mode]
        if self.antialias:
            scale = real(axis.scale)
            squeeze = te.if_then_else((scale > 0) & (scale < 1), scale, 1)
            radius = size_from(te.ceil(radius / squeeze))

        def position(o: Expr, k: Expr) -> Expr:
            return te.floor(coordinates[o]) + (k + 1 - radius)

        def height(o: Expr, k: Expr) -> Expr:
            weight = self._weight(abs(position(o, k) - coordinates[o]) * squeeze)
            inside = (position(o, k) >= 0) & (position(o, k) < axis.old)
            return te.if_then_else(inside, weight, 0) if self.exclude_outside else weight

        def share(o: Expr, k: Expr) -> Expr:
            return heights[o, k] / te.if_then_else(totals[o] == 0, 1, totals[o])

        def source(o: Expr, k: Expr) -> Expr:
            # A tap of no weight reads the nearest input, so that a NaN beside it stays there.
            nearest = te.ceil(coordinates[o] - 0.5)
            return _within(te.if_then_else(weights[o, k] == 0, nearest, position(o, k)), axis)

        weights = heights = te.compute((axis.new, 2 * radius), height, "weights")
        if self.antialias or self.exclude_outside:  # otherwise they add up to 1 already
            totals = reduce_sum(heights, [1], False)
            weights = te.compute(heights.shape, share, "weights")
        weights = tabulated(weights)
        return tabulated(te.compute(weights.shape, source, "sources")), weights

    def _tables(self, axis: Axis) -> tuple[Tensor, Tensor | None]:
        """`_taps`, or only a vector of inputs if each output is a copy of one."""
        if self.mode == "nearest":
            at = self.coordinates(axis)
            nearest = te.compute(
                at.shape, lambda o: _within(self.rounding(axis, at[o]), axis), "sources"
            )
            return tabulated(nearest), None
        sources, weights = self._taps(axis)
        if is_constant(weights):
            table = value_of(weights)
            if np.isin(table, (0, 1)).all() and (table.sum(axis=1) == 1).all():
                return te.constant(value_of(sources)[:, 0], "sources"), None
        return sources, weights

    def _whole_factor(self, axis: Axis) -> int | None:
        """How often each input is repeated, if that is all that happens at every size.

        At a whole scale each input's outputs lie alike around it, so three inputs stand for all.
        """
        factor = axis.scale
        if isinstance(factor, Expr) or not 1 <= factor <= 1024 or factor % 1:
            return None
        is_cropped = not (is_certain(axis.start == 0) and is_certain(axis.end == 1))
        is_stretched = self.transformation in ("align_corners", "tf_crop_and_resize") and factor > 1
        if is_cropped or is_stretched or not is_certain(axis.new == int(factor) * axis.old):
            return None
        if factor == 1 and self.transformation != "tf_half_pixel_for_nn":
            return 1
        sample = replace(axis, old=3, new=3 * int(factor))
        return _repeats(sample, *self._tables(sample))

    def resampled(self, x: Tensor, axis: Axis) -> Tensor:
        """`x` with one axis at its new size. A whole factor needs no table."""
        factor = self._whole_factor(axis)
        if not factor:
            sources, weights = self._tables(axis)
            if weights:
                rounded = elementwise(te.cast, weights, x.dtype, name="weights")
                return _blended(x, axis, sources, tabulated(rounded))
            if not (factor := _repeats(axis, sources, weights)):
                return _picked(x, axis, sources)
        return x if is_certain(axis.new == axis.old) else _picked(x, axis, lambda o: o // factor)


def _repeats(axis: Axis, sources: Tensor, weights: Tensor | None) -> int | None:
    """The factor by which fixed tables repeat each input, if they do nothing else."""
    if weights or not is_constant(sources):
        return None
    factor: int = max(axis.new // axis.old, 1)
    return factor if np.array_equal(value_of(sources), np.arange(axis.new) // factor) else None
