"""The logarithms, and the functions that are made from them.

log(x)    becomes    n * log(2) + polynomial(f),  where  x = 2**n * (1 + f)
"""

import math

from refcomp.lowering.approximations.floats import BIAS, FRACTION_BITS, LN2, fma, polynomial
from refcomp.te.expr import Expr
from refcomp.te.functions import copysign, if_then_else, reinterpret, sqrt

_LOG = (
    *(-0.4999999, 0.33333948, -0.25001785, 0.19962156),
    *(-0.16570026, 0.14916778, -0.14309925, 0.08740574),
)
_ATANH_SERIES = [2 / LN2 / (2 * n + 1) for n in range(7)]
_HUGE = 2.0**32  # from here on, asinh(x) and acosh(x) are log(2 * x)


def _parts_of_normal(x: Expr, exponent_offset: Expr | int = 0) -> tuple[Expr, Expr]:
    """`n` and `f`, with `1 + f` between sqrt(1/2) and sqrt(2)."""
    word, root_half = reinterpret(x, "int32"), 0x3F3504F3
    n = (word - root_half) >> FRACTION_BITS
    f = reinterpret(word - (n << FRACTION_BITS), "float32") - 1.0
    return (n + exponent_offset).astype("float32"), f


def _parts(x: Expr) -> tuple[Expr, Expr]:
    subnormal = x < 2.0 ** (1 - BIAS)
    normal = if_then_else(subnormal, x * 2.0**FRACTION_BITS, x)
    return _parts_of_normal(normal, if_then_else(subnormal, -FRACTION_BITS, 0))


def _log_near_one(f: Expr) -> Expr:
    return fma(f * f, polynomial(f, _LOG), f)


def _with_limits_of_log(x: Expr, usual: Expr) -> Expr:
    at_or_below_zero = if_then_else(x.equal(0.0), -math.inf, math.nan)
    return if_then_else(x > 0.0, if_then_else(x < math.inf, usual, x), at_or_below_zero)


def log(x: Expr) -> Expr:
    n, f = _parts(x)
    return _with_limits_of_log(x, fma(n, LN2, _log_near_one(f)))


def log2(x: Expr) -> Expr:
    n, f = _parts(x)
    return _with_limits_of_log(x, fma(_log_near_one(f), 1 / LN2, n))


def wide_log2(x: Expr) -> Expr:
    """In float64, to 36 bits, for a positive and finite `x`."""
    n, f = (part.astype("float64") for part in _parts(x))
    ratio = f / (f + 2.0)
    return fma(ratio, polynomial(ratio * ratio, _ATANH_SERIES), n)


def log10(x: Expr) -> Expr:
    """By way of float64, so that a power of ten gives a whole number."""
    return _with_limits_of_log(x, (wide_log2(x) * math.log10(2)).astype("float32"))


def log1p(x: Expr) -> Expr:
    rounded = 1.0 + x
    lost, (n, f) = x - (rounded - 1.0), _parts_of_normal(rounded)
    usual = fma(n, LN2, _log_near_one(f)) + lost / rounded
    return _with_limits_of_log(rounded, copysign(usual, x))


def _log_of_sum(x: Expr, excess: Expr) -> Expr:
    """`log1p(excess)`, where the float64 `excess` comes to `2 * x` and may not fit in float32."""
    is_huge = x > _HUGE
    size = log1p(if_then_else(is_huge, x, excess.astype("float32")))
    return size + if_then_else(is_huge, LN2, 0.0)


def asinh(x: Expr) -> Expr:
    wide = abs(x).astype("float64")
    return copysign(_log_of_sum(abs(x), wide + wide * wide / (1 + sqrt(wide * wide + 1))), x)


def acosh(x: Expr) -> Expr:
    above = x.astype("float64") - 1
    return if_then_else(x < 1.0, math.nan, _log_of_sum(x, above + sqrt(above * (above + 2))))


def atanh(x: Expr) -> Expr:
    size = abs(x)
    return copysign(0.5 * log1p((size + size) / (1.0 - size)), x)
