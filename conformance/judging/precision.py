"""Bounds for a back end that computes one float dtype in a narrower one, as float32 in float16.

It may round any tensor to the narrow type, or keep it wide. So each operand and each result of a
node stands for both, and the enclosures carry the difference on to whatever depends on it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.oracle.arithmetic import Subtotal, Value
from refcomp.oracle.enclosure import enclose, format_of, hull, rounded, ulp, unknown
from refcomp.oracle.enclosure_arithmetic import Bounding
from refcomp.oracle.reduction_ranges import Sum
from refcomp.oracle.scalars import Array

PRECISIONS = ("float32", "float16", "bfloat16")


class Precision(NamedTuple):
    """What is declared `wide` may be computed in `narrow`."""

    wide: str = "float32"
    narrow: str = "float32"

    @classmethod
    def named(cls, name: str) -> "Precision":
        """The precision of a back end that computes float32 in the dtype `name`."""
        if name not in PRECISIONS:
            raise ArgumentError(f"the precision is one of {', '.join(PRECISIONS)}, not {name!r}")
        return cls("float32", name)

    def computed_in(self, dtype: str) -> str:
        """The narrowest type in which a tensor of `dtype` may be computed."""
        return self.narrow if dtype == self.wide else dtype

    def narrowed(self, value: Any, dtype: str) -> Any:
        """A tensor that may have been rounded to the narrow type, or below its range to zero."""
        if self.computed_in(dtype) == dtype:
            return value
        x = enclose(value, dtype)
        x, normal = hull(x, rounded(x, self.narrow)), format_of(self.narrow).normal
        low = np.where((x.low > 0) & (x.low < normal), 0.0, x.low)
        high = np.where((x.high < 0) & (x.high > -normal), -0.0, x.high)
        return (
            x if (low == x.low).all() and (high == x.high).all() else x._replace(low=low, high=high)
        )

    def overflows(self, array: Array) -> Any:
        """Where a number is too large for the narrow type. It may saturate, or become infinite."""
        if self.computed_in(array.dtype.name) == array.dtype.name:
            return np.False_
        return np.isfinite(array) & (np.abs(array) > format_of(self.narrow).largest)


FULL = Precision()


@dataclass(frozen=True)
class NarrowTotals(Bounding):
    """The oracle's bounds, where the running total of a sum may be held in the narrow type.

    The certain bound of a long sum would then admit any result. This one is likely: the errors of
    n additions add up as a random walk does, to √n of them. It leaves bfloat16 out, whose 8 bits
    cannot count past 256, so that processors keep its totals in float32.
    """

    precision: Precision = FULL

    def total(self, op: str, dtype: str, subtotal: Subtotal) -> Value:
        found, narrow = super().total(op, dtype, subtotal), self.precision.computed_in(dtype)
        if not isinstance(subtotal, Sum) or narrow in (dtype, "bfloat16"):
            return found
        x, steps = enclose(found, dtype), np.sqrt(np.maximum(subtotal.count, 1))
        reach = np.maximum(subtotal.positive, subtotal.negative)
        partial = np.minimum(reach, np.abs(x.value) + 4 * reach / steps)
        error = np.where(reach > 0, steps * ulp(np.nan_to_num(partial), narrow), 0)
        low = np.where(
            subtotal.negative == 0, np.minimum(x.low, np.maximum(x.low - error, 0)), x.low - error
        )
        x = x._replace(low=low, high=x.high + error)
        return unknown(x, np.asarray(reach + error > format_of(narrow).largest), dtype)
