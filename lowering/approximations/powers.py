"""`pow` and `hypot`, which are worked out in float64 and rounded once."""

import math

from refcomp.ir.nodes import Const
from refcomp.lowering.approximations.floats import (
    BIAS,
    LN2,
    ROUNDER,
    clamp,
    polynomial,
    power_of_two,
)
from refcomp.lowering.approximations.logarithms import wide_log2
from refcomp.te.expr import Expr, call
from refcomp.te.functions import copysign, if_then_else, isinf, reinterpret, round, sqrt

_EXP2_SERIES = [LN2**n / math.factorial(n) for n in range(9)]


def _exp2(wide: Expr) -> Expr:
    """Of a float64, so exactly that a result which is a float32 comes out as that."""
    wide = clamp(wide, -152.0, 130.0)
    n = round(wide)
    exponents = reinterpret(n.astype("float32") + (ROUNDER + 2 * BIAS), "uint32")
    half, fraction = exponents >> 1, polynomial(wide - n, _EXP2_SERIES).astype("float32")
    return fraction * power_of_two(half) * power_of_two(exponents - half)


def pow(x: Expr, y: Expr) -> Expr:
    """An infinity or a NaN is left to the C library."""
    if isinstance(y.node, Const) and y.value == 0.5:
        return if_then_else(x.equal(-math.inf), math.inf, abs(sqrt(x)))
    of_zero = if_then_else(y > 0.0, 0.0, if_then_else(y < 0.0, math.inf, 1.0))
    size = if_then_else(x.equal(0.0), of_zero, _exp2(y.astype("float64") * wide_log2(abs(x))))
    is_whole, is_even = round(y).equal(y), (round(y * 0.5) * 2.0).equal(y)
    signed = if_then_else(is_whole & ~is_even, copysign(size, x), size)
    usual = if_then_else((x < 0.0) & ~is_whole, math.nan, signed)
    return if_then_else((abs(x) < math.inf) & (abs(y) < math.inf), usual, call("pow", x, y))


def hypot(x: Expr, y: Expr) -> Expr:
    a, b = x.astype("float64"), y.astype("float64")
    return if_then_else(isinf(x) | isinf(y), math.inf, sqrt(a * a + b * b).astype("float32"))
