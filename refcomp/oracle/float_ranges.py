"""The range of each float operation over ranges of operands, before any rounding to its dtype.

Most are monotonic in each operand, so that their extremes lie at the corners. Where one is not
and no simple rule applies, the result is unknown, which is always true.
"""

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from refcomp.ir.operations import BINARY_MATH, ROUNDINGS, UNARY_MATH
from refcomp.oracle.enclosure import Enclosure, anywhere, chosen, greatest, hull, least, unknown
from refcomp.oracle.scalars import FUNCTIONS, Array

_DOMAINS = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10"), (-0.0, np.inf)),
    **dict.fromkeys(("asin", "acos", "atanh"), (-1.0, 1.0)),
    **{"log1p": (-1.0, np.inf), "acosh": (1.0, np.inf)},
}
_unknown = partial(unknown, dtype="float64")


def corners(operands: tuple[Enclosure, ...]) -> list[tuple[Array, ...]]:
    """Every combination of the operands' ends."""
    return list(itertools.product(*([x.low] if x.low is x.high else x[1:3] for x in operands)))


def _all_single(operands: tuple[Enclosure, ...]) -> Array:
    return ~anywhere(~x.single for x in operands)


def _monotonic(op: str, *operands: Enclosure) -> Enclosure:
    function = FUNCTIONS[op]
    ends = [function(*corner) for corner in corners(operands)]
    exact = all(x.value is x.low is x.high for x in operands)
    value = ends[0] if exact else function(*(x.value for x in operands))
    low, high = reduce(least, ends), reduce(greatest, ends)
    result = Enclosure(value, low, high, jumps=anywhere(x.jumps for x in operands))
    invalid, given = anywhere(map(np.isnan, ends)), anywhere(x.nan for x in operands)
    if not (invalid.any() or given.any()):
        return result
    varies = ~_all_single(operands)
    result = result._replace(nan=invalid | (given & varies))
    if op in ("pow", "hypot"):  # these can turn NaN back into a number
        return _unknown(result, result.nan & varies)
    return _unknown(result, invalid & varies & ~anywhere(np.isnan(x.low) for x in operands))


def _or_nan(x: Enclosure, where: Array) -> Enclosure:
    return x._replace(nan=x.nan | where)


def _broken(x: Enclosure, where: Array) -> Enclosure:
    """`x`, given that the operands lie across a discontinuity in the places given."""
    return _unknown(x._replace(jumps=x.jumps | where), where)


def _restricted(op: str, x: Enclosure) -> Enclosure:
    start, stop = _DOMAINS[op]
    partly = (x.high >= start) & (x.low <= stop) & ((x.low < start) | (x.high > stop))
    if not partly.any():
        result = _monotonic(op, x)
    else:
        low, high = np.where(partly & (x.low < start), start, x.low), np.minimum(x.high, stop)
        result = _monotonic(op, x._replace(low=low, high=np.where(partly, high, x.high)))
    return _or_nan(result, partly)


def _negative(x: Enclosure) -> Enclosure:
    low = -x.high
    return Enclosure(-x.value, low, low if x.low is x.high else -x.low, x.nan, x.jumps)


def _absolute(x: Enclosure) -> Enclosure:
    result = _monotonic("abs", x)
    return result if x.low is x.high else result._replace(low=np.where(x.spans_zero, 0, result.low))


def _multiply(a: Enclosure, b: Enclosure) -> Enclosure:
    if a is b:
        a = b = _absolute(a)
    invalid = (a.spans_zero & np.isinf(b.magnitude)) | (b.spans_zero & np.isinf(a.magnitude))
    return _or_nan(_monotonic("mul", a, b), invalid)


def _changes_sign(x: Enclosure) -> Array:
    return (np.signbit(x.low) != np.signbit(x.high)) & ~np.isnan(x.low)


def _divide(a: Enclosure, b: Enclosure) -> Enclosure:
    result = _or_nan(_monotonic("div", a, b), a.spans_zero & b.spans_zero)
    return _unknown(result, _changes_sign(b))


def _extremum(op: str, a: Enclosure, b: Enclosure) -> Enclosure:
    value, low, high = map(FUNCTIONS[op], a[:3], b[:3])
    if not (low.all() and high.all()):  # of two zeros, either may be the result
        negative = anywhere(x.spans_zero & np.signbit(x.low) for x in (a, b))
        positive = anywhere(x.spans_zero & ~np.signbit(x.high) for x in (a, b))
        low = np.where((low == 0) & negative, -0.0, low)
        high = np.where((high == 0) & positive, 0.0, high)
    return Enclosure(value, low, high, a.nan | b.nan, a.jumps | b.jumps)


def _rounding(op: str, x: Enclosure) -> Enclosure:
    result = _monotonic(op, x)
    value = np.clip(result.value, result.low, result.high)
    return result._replace(value=value, jumps=x.jumps | (result.low < result.high))


def _wave(op: str, x: Enclosure) -> Enclosure:
    """Between two points, a sine leaves their chord by at most an eighth of their distance²."""
    result, bulge = _monotonic(op, x), np.where(x.low < x.high, (x.high - x.low) ** 2 / 8, 0)
    low = np.where(bulge > 0, np.maximum(result.low - bulge, -1), result.low)
    high = np.where(bulge > 0, np.minimum(result.high + bulge, 1), result.high)
    return result._replace(low=low, high=high)


def _tangent(x: Enclosure) -> Enclosure:
    pole = (x.high - x.low > 1) | (np.tan(x.low) > np.tan(x.high))
    return _broken(_monotonic("tan", x), pole)


def _power(base: Enclosure, exponent: Enclosure) -> Enclosure:
    result, crossing = _monotonic("pow", base, exponent), _changes_sign(base)
    if crossing.any():
        zeros = Enclosure(base.value, np.array(-0.0), np.array(0.0))
        result = chosen(crossing, hull(result, _monotonic("pow", zeros, exponent)), result)
    result = _or_nan(result, (base.low < 0) & ~base.single & (exponent.low % 1 != 0))
    return _broken(result, np.signbit(base.low) & ~exponent.single)


def _remainder(a: Enclosure, b: Enclosure) -> Enclosure:
    quotients = [np.rint((x - np.fmod(x, y)) / y) for x, y in corners((a, b))]
    steady: Any = ~anywhere(q != quotients[0] for q in quotients) & (np.abs(quotients[0]) < 2**50)
    return _broken(_monotonic("fmod", a, b), (~steady | b.spans_zero) & ~_all_single((a, b)))


def _angle(y: Enclosure, x: Enclosure) -> Enclosure:
    return _broken(_monotonic("atan2", y, x), _changes_sign(y) & np.signbit(x.low))


def _copysign(x: Enclosure, sign: Enclosure) -> Enclosure:
    positive = _absolute(x)
    negative, either = _negative(positive), _changes_sign(sign) | sign.nan
    both = hull(positive, negative)._replace(value=np.copysign(x.value, sign.value))
    result = chosen(either, both, chosen(np.signbit(sign.low), negative, positive))
    return result._replace(jumps=x.jumps | sign.jumps | either)


RANGES: dict[str, Callable[..., Enclosure]] = {
    **{op: partial(_monotonic, op) for op in ("add", "sub", *UNARY_MATH, *BINARY_MATH)},
    **{op: partial(_restricted, op) for op in _DOMAINS},
    **{op: partial(_rounding, op) for op in ROUNDINGS},
    **{op: partial(_extremum, op) for op in ("min", "max")},
    **{op: partial(_wave, op) for op in ("sin", "cos")},
    **{"neg": _negative, "abs": _absolute, "mul": _multiply, "div": _divide, "tan": _tangent},
    **{"pow": _power, "fmod": _remainder, "atan2": _angle, "copysign": _copysign},
    "cosh": lambda x: _monotonic("cosh", _absolute(x)),
    "hypot": lambda a, b: _monotonic("hypot", _absolute(a), _absolute(b)),
}


def _is_long(x: Array) -> Array:
    """Where `x` has over 26 significant bits. The product of two shorter numbers is exact."""
    return np.asarray(x).view(np.uint64) & np.uint64(2**27 - 1) != 0


def unrounded(op: str, dtype: str, result: Enclosure, operands: list[Enclosure]) -> Enclosure:
    """`result`, widened where our float64 has rounded what a fused multiply-add would not."""
    a, b = operands
    if op == "mul" and dtype == "float64":
        inexact = anywhere(_is_long(end) for end in (a.low, a.high, b.low, b.high))
        for end in (result.low, result.high):
            inexact = inexact | np.isinf(end) | (np.abs(end) < np.finfo(np.float64).tiny)
        inexact = inexact & ~anywhere(x.single & ((x.low == 0) | np.isinf(x.low)) for x in (a, b))
    elif op != "mul" and dtype != "float64":
        b = b if op == "add" else _negative(b)
        pairs = ((a.low, b.low), (a.high, b.high))
        inexact = anywhere(np.abs(x + y - x - y) + np.abs(x + y - y - x) > 0 for x, y in pairs)
    else:
        return result
    if not inexact.any():
        return result
    low = np.where(inexact, np.nextafter(result.low, -np.inf), result.low)
    high = np.where(inexact, np.nextafter(result.high, np.inf), result.high)
    return result._replace(low=low, high=high)
