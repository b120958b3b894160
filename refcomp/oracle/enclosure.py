"""An enclosure: for each element, every value that a legal evaluation could give it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from refcomp.ir import dtypes
from refcomp.oracle import scalars
from refcomp.oracle.scalars import Array

NOWHERE: Any = np.False_


class Enclosure(NamedTuple):
    """Each element is in `[low, high]`, or is NaN where `nan` allows. The fields broadcast.

    Floats are held in float64, and ordered with -0.0 below 0.0. Where only NaN is possible, both
    ends are NaN. `value` is what float64 arithmetic gives, and need not lie between the ends.
    `jumps` marks the elements that depend on which side of a discontinuity some input fell.
    """

    value: Array
    low: Array
    high: Array
    nan: Array = NOWHERE
    jumps: Array = NOWHERE

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast(*self).shape

    @property
    def single(self) -> Array:
        """Where there is just one possibility."""
        if self.low.dtype != np.float64:
            return self.low == self.high
        same = (self.low == self.high) & (np.signbit(self.low) == np.signbit(self.high))
        return (same & ~self.nan) | np.isnan(self.low)

    @property
    def magnitude(self) -> Array:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    @property
    def spans_zero(self) -> Array:
        return (self.low <= 0) & (self.high >= 0)

    def moved(self, movement: Callable[[Array], Array]) -> Enclosure:
        shape = self.shape
        return Enclosure(
            *(movement(x if x.shape == shape else np.broadcast_to(x, shape)) for x in self)
        )


def enclose(value: Array | Enclosure, dtype: str) -> Enclosure:
    """`value`, which as an array stands for exactly itself."""
    if isinstance(value, Enclosure):
        return value
    if not dtypes.is_float(dtype):
        value = scalars.carried(value, dtype)
        return Enclosure(value, value, value)
    value = value.astype(np.float64, copy=False)
    return Enclosure(value, value, value, np.isnan(value))


def anywhere(masks: Iterable[Any]) -> Array:
    """Where any of `masks` holds."""
    return reduce(np.logical_or, masks, NOWHERE)


def least(a: Any, b: Any) -> Array:
    """The lower of two ends. -0.0 is below 0.0, and NaN is passed over."""
    found = np.fmin(a, b)
    if found.dtype == np.float64 and not found.all():
        negative = ((a == 0) & np.signbit(a)) | ((b == 0) & np.signbit(b))
        return np.where((found == 0) & negative, -0.0, found)
    return found


def greatest(a: Any, b: Any) -> Array:
    """The higher of two ends."""
    return -least(-a, -b) if np.result_type(a, b) == np.float64 else np.maximum(a, b)


def hull(a: Enclosure, b: Enclosure) -> Enclosure:
    """All that either allows, with the value of `a`."""
    low, high = least(a.low, b.low), greatest(a.high, b.high)
    return Enclosure(a.value, low, high, a.nan | b.nan, a.jumps | b.jumps)


def chosen(condition: Array, a: Enclosure, b: Enclosure) -> Enclosure:
    """`a` where `condition` holds, and `b` elsewhere."""
    return Enclosure(
        *(x if x is y else np.where(condition, x, y) for x, y in zip(a, b, strict=True))
    )


def unknown(x: Enclosure, where: Array, dtype: str) -> Enclosure:
    """`x`, but any value of `dtype` at all in the places given."""
    if not where.any():
        return x
    if dtypes.is_float(dtype):
        low, high = np.where(where, -np.inf, x.low), np.where(where, np.inf, x.high)
        return Enclosure(x.value, low, high, x.nan | where, x.jumps)
    lowest, highest = map(x.low.dtype.type, dtypes.integer_range(dtype))
    low, high = np.where(where, lowest, x.low), np.where(where, highest, x.high)
    return Enclosure(x.value, low, high, jumps=x.jumps | where)


class FloatFormat(NamedTuple):
    """The limits of a float dtype. `unit` is the relative error of one rounding."""

    unit: float
    tiny: float
    normal: float
    largest: float


@cache
def format_of(dtype: str) -> FloatFormat:
    limits = dtypes.float_limits(dtype)
    sizes = (limits.smallest_subnormal, limits.smallest_normal, limits.max)
    return FloatFormat(float(limits.eps) / 2, *map(float, sizes))


def ulp(x: Any, dtype: str) -> Array:
    """The spacing of the values of `dtype` around `x`."""
    limits = format_of(dtype)
    exponent = np.frexp(np.clip(np.abs(x), limits.normal, limits.largest))[1]
    return np.ldexp(limits.unit, exponent)


def widened(x: Enclosure, below: Any, above: Any) -> Enclosure:
    """`x` with its ends moved outward, though not across zero: an error never flips a sign."""
    low = np.where(np.signbit(x.low), x.low - below, np.maximum(x.low - below, 0.0))
    high = np.where(np.signbit(x.high), -np.maximum(-x.high - above, 0.0), x.high + above)
    return x._replace(low=low, high=high)


def within_ulps(x: Enclosure, ulps: float, dtype: str) -> Enclosure:
    """`x` with an error of `ulps` in `dtype` allowed."""
    return widened(x, ulps * ulp(x.low, dtype), ulps * ulp(x.high, dtype)) if ulps else x


def rounded(x: Enclosure, dtype: str) -> Enclosure:
    """`x` after rounding to a float `dtype`. Rounding keeps order, so the ends round too."""
    if dtype == "float64":
        return x

    def nearest(end: Array) -> Array:
        return scalars.convert(np.asarray(end), dtype).astype(np.float64)

    low = nearest(x.low)
    high = low if x.high is x.low else nearest(x.high)
    if dtype == "float32":
        return x._replace(low=low, high=high)
    result = Enclosure(nearest(x.value), low, high, x.nan, x.jumps)
    if dtype in scalars.WITHOUT_NAN:
        zero = np.where(x.nan, -0.0, np.nan)
        return hull(result, Enclosure(zero, zero, zero))._replace(nan=NOWHERE)
    # Without an infinity, what is too large becomes NaN.
    certain = np.isnan(low) & np.isnan(high) & ((x.low > 0) == (x.high > 0))
    lost = (np.isnan(low) | np.isnan(high)) & ~certain
    return unknown(result._replace(nan=x.nan | certain), lost, dtype)
