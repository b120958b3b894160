"""The ranges of integers and bools. One has a range only if it comes from an inexact float."""

from functools import reduce

import numpy as np

from refcomp.ir import dtypes
from refcomp.oracle import scalars
from refcomp.oracle.enclosure import Enclosure, anywhere, unknown
from refcomp.oracle.float_ranges import corners
from refcomp.oracle.scalars import FUNCTIONS, Array


def between(value: Array, low: Array, high: Array) -> Enclosure:
    """The integers or bools from `low` to `high`."""
    return Enclosure(np.minimum(np.maximum(value, low), high), low, high, jumps=low != high)


def predicate(op: str, a: Enclosure, b: Enclosure | None = None) -> Enclosure:
    """A comparison or a test, of operands of any dtype."""
    function = FUNCTIONS[op]
    if b is None:
        if op == "isnan":
            return between(function(a.value), np.isnan(a.low), a.nan)
        return between(function(a.value), np.isinf(a.low) & a.single, np.isinf(a.magnitude))
    value, ordered = function(a.value, b.value), ~(a.nan | b.nan)
    if op in ("lt", "le"):
        return between(value, function(a.high, b.low) & ordered, function(a.low, b.high))
    must = (a.low == b.high) & (a.high == b.low) & ordered
    may = (a.low <= b.high) & (b.low <= a.high)
    return between(value, must, may) if op == "eq" else between(value, ~may, ~must)


def wraps(x: Array, dtype: str) -> Array:
    """Where a float64 result is past the range of `dtype`, or too large to tell."""
    lowest, highest = dtypes.integer_range(dtype)
    return (x < max(lowest, -(2**52))) | (x > min(highest, 2**52))


def _native(op: str, dtype: str, *operands: Array) -> Array:
    arrays = (scalars.convert(np.asarray(x), dtype) for x in operands)
    return scalars.carried(scalars.apply(op, dtype, *arrays), dtype)


def operation(op: str, dtype: str, *operands: Enclosure) -> Enclosure:
    """An operation on integers or bools."""
    ends = [_native(op, dtype, *corner) for corner in corners(operands)]
    value = _native(op, dtype, *(x.value for x in operands))
    result = between(value, reduce(np.minimum, ends), reduce(np.maximum, ends))
    if dtype == "bool" or op in ("min", "max", "not"):
        return result
    lost = varies = anywhere(~x.single for x in operands)
    if op in ("add", "sub", "mul", "neg", "abs"):
        points = [[x.astype(np.float64) for x in corner] for corner in corners(operands)]
        lost = anywhere(wraps(x, dtype) for p in points for x in (*p, FUNCTIONS[op](*p)))
        if op == "abs":
            result = between(value, result.low * ~operands[0].spans_zero, result.high)
    elif op in ("floordiv", "truncdiv", "shr"):
        lost = ~operands[1].single | (operands[1].low < 0)
    return unknown(result, lost & varies, dtype)


def converted(x: Enclosure, source: str, target: str) -> Enclosure:
    """`x` cast to an integer dtype."""
    value, low, high = (
        scalars.carried(scalars.convert(np.asarray(field), target), target) for field in x[:3]
    )
    if dtypes.is_float(source):
        low, high = np.minimum(low, low * ~x.nan), np.maximum(high, high * ~x.nan)
        return between(value, low, high)
    lost = wraps(x.low.astype(np.float64), target) | wraps(x.high.astype(np.float64), target)
    return unknown(between(value, low, high), lost & ~x.single, target)
