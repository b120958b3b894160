"""Whether a result that is out of its bounds is wrong, or only inaccurate.

ONNX sets no accuracy, and its own tests allow a thousandth. So a result that near ranks apart.
"""

import numpy as np

from refcomp.ir import dtypes
from refcomp.oracle import Expectation
from refcomp.oracle.enclosure import enclose, format_of
from refcomp.oracle.scalars import Array

_RELATIVE = 1e-3
_ABSOLUTE = 2e-6  # a function that passes through zero is often fitted to an absolute error


def out_of_bounds(actual: Array, expected: Expectation) -> Array:
    """The elements of a result that the oracle does not accept."""
    x = enclose(actual, expected.dtype)
    inside = (expected.low <= x.value) & (x.value <= expected.high)
    return np.asarray(~(inside | (x.nan & expected.nan)))


def is_only_inaccurate(actual: Array, expected: Expectation, computed_in: str) -> bool:
    """Whether every element is near its bounds, for arithmetic in the dtype `computed_in`."""
    if not dtypes.is_float(expected.dtype) or dtypes.bits(expected.dtype) < 16:
        return False
    with np.errstate(all="ignore"):
        x, size = actual.astype(np.float64), np.abs(expected.value)
        peak = np.max(size, initial=0, where=np.isfinite(size))
        unit = format_of(computed_in).unit
        near = max(_RELATIVE, 2 * unit) * np.maximum(size, min(peak, 1)) + _ABSOLUTE
        excess = np.maximum(expected.low - x, x - expected.high)
        # Floor(5000.5) is near 5001, but no rounding error leads there.
        miscounted = (expected.bound == 0) & (x % 1 == 0) & (size % 1 == 0) & (size * unit < 1 / 8)
        excused = np.isfinite(excess) & (excess <= near) & ~miscounted
        return bool(excused[out_of_bounds(actual, expected)].all())
