"""The range of a sum or a product over every order in which its terms could be combined.

Each is found from a few tallies of the terms. Tallies add up, so a reduction can go tile by tile.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refcomp.oracle import scalars
from refcomp.oracle.contraction import contract
from refcomp.oracle.enclosure import Enclosure, format_of, rounded, ulp, unknown, widened
from refcomp.oracle.integer_ranges import between, wraps
from refcomp.oracle.scalars import Array

Axes = tuple[int, ...]
_UNIT64 = 2.0**-53


def _tally(terms: Enclosure, axes: Axes) -> Any:
    def tally(x: Array) -> Array:
        whole = np.broadcast_to(x, terms.shape)
        return np.add.reduce(whole, axes, np.float64, keepdims=True, initial=-0.0)

    return tally


def _fractional(x: Enclosure) -> Array:
    """Where `x` is not one known integer."""
    return (x.low != x.high) | (x.low != np.rint(x.low))


class Sum(NamedTuple):
    """The tallies of a sum of floats. Terms that are surely not finite count only in `special`."""

    value: Any
    low: Any
    high: Any
    positive: Any  # no partial sum, computed exactly, is above this
    negative: Any  # or below minus this
    count: Any  # of the terms that may differ from zero
    fractions: Any  # of those that are not known integers
    special: Any = 0.0
    nans: Any = 0.0
    jumps: Any = 0.0

    @staticmethod
    def of(terms: Enclosure, axes: Axes) -> Sum:
        tally, special = _tally(terms, axes), 0.0
        if not np.isfinite(terms.magnitude).all():
            sure = ~np.isfinite(terms.low) & ~(terms.low < terms.high)
            special = tally(np.where(sure, terms.low, 0))
            terms = terms._replace(
                low=np.where(sure, 0, terms.low), high=np.where(sure, 0, terms.high)
            )
        low, high = terms.low, terms.high
        tallied = (terms.value, low, high, np.maximum(high, 0), np.maximum(-low, 0))
        counted = ((low != 0) | (high != 0), _fractional(terms))
        flags = (tally(flag) if flag.any() else 0.0 for flag in (terms.nan, terms.jumps))
        return Sum(*map(tally, (*tallied, *counted)), special, *flags)  # type: ignore[call-arg]

    @staticmethod
    def of_products(
        a: Enclosure, b: Enclosure, shape: tuple[int, ...], kept: int, dtype: str, ulps: float
    ) -> Sum | None:
        """The tallies of `a * b` by matrix products, or None if a term may not be finite."""
        dot = partial(contract, shape=shape, kept=kept, dtype=np.float64)
        (middle_a, radius_a), (middle_b, radius_b) = _centred(a), _centred(b)
        size_a, size_b = np.abs(middle_a), np.abs(middle_b)
        size = dot(size_a, size_b)
        radius: Any = 0.0 if radius_b is None else dot(size_a, radius_b)
        if radius_a is not None:
            radius = radius + dot(radius_a, b.magnitude)
        if a.nan.any() or b.nan.any() or not np.isfinite(size + radius).all():
            return None
        value = dot(a.value, b.value)
        middle = value if middle_a is a.value and middle_b is b.value else dot(middle_a, middle_b)
        limits, count = format_of(dtype), math.prod(shape[kept:])
        fractions = (size * limits.unit >= 1) | _fractional(a).any() | _fractional(b).any()
        reach = size + radius
        roundings = (1 + 2 * ulps) * (reach * limits.unit + count * limits.tiny * (reach > 0))
        radius = radius * (1 + 4 * count * _UNIT64) + (roundings + 4 * _UNIT64 * reach) * fractions
        positive, negative = ((size + sign * middle) / 2 + radius for sign in (1, -1))
        summed = tuple(range(kept, len(shape)))
        jumps = sum(x.jumps.any(summed if x.jumps.ndim else None, keepdims=True) for x in (a, b))
        ends = (-(radius - middle), middle + radius)
        return Sum(value, *ends, positive, negative, count, 1.0 * fractions, jumps=jumps)

    def enclosure(self, dtype: str, ulps: float) -> Enclosure:
        """Each addition errs by `ulps` at the largest partial sum that any order could reach."""
        limits, additions = format_of(dtype), np.maximum(self.count - 1, 0)
        reach = np.maximum(self.positive, self.negative)
        exact = (reach == 0) | ((self.fractions == 0) & (reach * limits.unit < 1))
        growth = np.exp(additions * 2 * (ulps * limits.unit + _UNIT64))
        each = ulps * ulp(reach * growth, dtype) + ulp(reach * growth, "float64") / 2  # ours too
        error = np.where(exact, 0, additions * each)
        up, down = (side * growth > limits.largest for side in (self.positive, self.negative))
        low = np.where(down | ~np.isfinite(self.low), -np.inf, self.low - error)
        high = np.where(up | ~np.isfinite(self.high), np.inf, self.high + error)
        low = np.where((self.negative == 0) & (low < 0), 0.0, low)
        high = np.where((self.positive == 0) & (high > 0), 0.0, high)
        special = self.special
        nan = ((up | (special > 0)) & (down | (special < 0))) | np.isnan(special) | (self.nans > 0)
        low, high = (np.where(special == 0, end, special) for end in (low, high))
        jumps = np.asarray(self.jumps > 0)
        return rounded(Enclosure(np.asarray(self.value), low, high, nan, jumps), dtype)


def _centred(x: Enclosure) -> tuple[Array, Array | None]:
    if x.low is x.high:
        return x.low, None
    middle = (x.low + x.high) / 2
    return middle, np.maximum(x.high - middle, middle - x.low)


class IntegerSum(NamedTuple):
    """The tallies of a sum of integers: its wrapped value, and how far it may be from that."""

    value: Any
    below: Any = 0.0
    above: Any = 0.0

    @staticmethod
    def of(terms: Enclosure, axes: Axes) -> IntegerSum:
        whole = np.broadcast_to(terms.value, terms.shape)
        total = np.add.reduce(whole, axes, np.uint64, keepdims=True)
        if terms.low is terms.high:
            return IntegerSum(total)
        value, low, high = (x.astype(np.uint64) for x in terms[:3])
        return IntegerSum(total, *map(_tally(terms, axes), (value - low, high - value)))

    def enclosure(self, dtype: str) -> Enclosure:
        value = scalars.carried(scalars.convert(np.asarray(self.value), dtype), dtype)
        low, high = value.astype(np.float64) - self.below, value.astype(np.float64) + self.above
        varies = np.asarray(self.below + self.above > 0)
        ends = (np.where(varies, end.astype(value.dtype), value) for end in (low, high))
        lost = varies & (wraps(low, dtype) | wraps(high, dtype))
        return unknown(between(value, *ends), lost, dtype)


class Factors(NamedTuple):
    """The tallies of a product of floats, which bound the logarithm of any partial product."""

    growth: Any
    decay: Any
    count: Any
    fractions: Any

    @staticmethod
    def of(terms: Enclosure, axes: Axes) -> Factors:
        special = terms.single & ((terms.low == 0) | ~np.isfinite(terms.low))
        smallest = np.where(terms.spans_zero, 0, np.minimum(np.abs(terms.low), np.abs(terms.high)))
        growth, decay = (np.log(np.where(special, 1, x)) for x in (terms.magnitude, smallest))
        tallied = (np.maximum(growth, 0), np.minimum(decay, 0), 1, _fractional(terms))
        return Factors(*map(_tally(terms, axes), tallied))

    def enclosure(self, product: Enclosure, dtype: str, ulps: float) -> Enclosure:
        """Given the `product` in one order in float64, its range in any order in `dtype`."""
        limits, largest = format_of(dtype), np.exp(self.growth)
        relative = np.expm1(self.count * ((1 + 2 * ulps) * limits.unit + 2 * _UNIT64))
        exact = (self.fractions == 0) & (largest * limits.unit < 0.5)
        underflows = self.decay < math.log(2 * limits.normal)
        absolute = np.where(underflows, 2 * self.count * limits.tiny * largest * (1 + relative), 0)
        errors = (
            np.where(exact | np.isinf(end), 0, np.abs(end) * relative + absolute)
            for end in (product.low, product.high)
        )
        lost = largest * (1 + relative) > limits.largest / 2
        lost = lost | (underflows & np.isinf(product.magnitude))
        return unknown(rounded(widened(product, *errors), dtype), lost, dtype)
