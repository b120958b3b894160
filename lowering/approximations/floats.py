"""What the approximations share: the layout of a float32, polynomials, and limits."""

import math
from collections.abc import Sequence
from functools import partial

from refcomp.te.expr import Expr, call
from refcomp.te.functions import if_then_else, reinterpret

LN2 = math.log(2)
# Floats of this size are spaced by 1: adding it rounds, and leaves the integer in the low bits.
ROUNDER = 1.5 * 2**23
FRACTION_BITS, BIAS = 23, 127

fma = partial(call, "fma")


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = fma(result, x, coefficient)
    return result


def at_most(x: Expr, limit: float) -> Expr:
    return if_then_else(x > limit, limit, x)  # a NaN passes


def clamp(x: Expr, low: float, high: float) -> Expr:
    return at_most(if_then_else(x < low, low, x), high)


def power_of_two(biased_exponent: Expr) -> Expr:
    return reinterpret(biased_exponent << FRACTION_BITS, "float32")
