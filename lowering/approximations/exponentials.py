"""The exponentials, and the functions that are made from them.

exp(x)    becomes    2**n * polynomial(r),  where  x = n * log(2) + r
"""

from refcomp.lowering.approximations.floats import (
    BIAS,
    LN2,
    ROUNDER,
    at_most,
    clamp,
    fma,
    polynomial,
    power_of_two,
)
from refcomp.te.expr import Expr
from refcomp.te.functions import copysign, if_then_else, reinterpret

_EXP = (0.9999997, 0.49999148, 0.16667654, 0.041898157, 0.008289203)
_EXPM1 = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870654)
_ERF = (
    *(0.12837914, 0.47746724, -0.06187856, -0.07437221, 0.0046044686),
    *(0.008092637, -0.0010281269, -0.00046572945, 0.00013314327, -1.0104302e-05),
)
_LN2_HEAD = round(LN2 * 2**16) / 2**16  # short enough for its product with an exponent to be exact


def _reduce(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """`n + bias`, in the low bits of an integer, and `r`, where `x = n * log(2) + r`."""
    shifted = fma(x, 1 / LN2, ROUNDER + bias)
    n = shifted - (ROUNDER + bias)
    return reinterpret(shifted, "uint32"), fma(n, _LN2_HEAD - LN2, fma(n, -_LN2_HEAD, x))


def _scaled_exp(exponents: Expr, r: Expr) -> Expr:
    """As two factors, `2**n` can overflow and underflow, and only the last product rounds.

    Intel's CPUs take ten times as long over a product that underflows. So the callers clamp to
    n = -254, where both factors are 0, and what a mask set to minus infinity costs nothing extra.
    """
    half = exponents >> 1
    return polynomial(r, (1.0, *_EXP)) * power_of_two(half) * power_of_two(exponents - half)


def exp(x: Expr) -> Expr:
    return _scaled_exp(*_reduce(clamp(x, -176.0, 89.0), 2 * BIAS))


def exp2(x: Expr) -> Expr:
    x, offset = clamp(x, -254.0, 129.0), ROUNDER + 2 * BIAS
    shifted = x + offset
    return _scaled_exp(reinterpret(shifted, "uint32"), (x - (shifted - offset)) * LN2)


def _scaled_expm1(x: Expr, exponent: int) -> Expr:
    """`2**exponent * expm1(x)`, for an `x` that keeps `2**exponent * exp(x)` normal."""
    biased_exponent, r = _reduce(x, BIAS + exponent)
    scale = power_of_two(biased_exponent)
    return fma(scale, fma(r * r, polynomial(r, _EXPM1), r), scale - 2.0**exponent)


def expm1(x: Expr) -> Expr:
    half = _scaled_expm1(clamp(x, -20.0, 89.0), -1)
    return if_then_else(abs(x) < 2.0**-25, x, half + half)


def sinh(x: Expr) -> Expr:
    quarter = _scaled_expm1(at_most(abs(x), 89.5), -2)
    size = fma(quarter / (quarter + 0.25), 0.5, quarter + quarter)
    return if_then_else(abs(x) < 2.0**-12, x, copysign(size, x))


def cosh(x: Expr) -> Expr:
    quarter = _scaled_expm1(at_most(abs(x), 89.5), -2) + 0.25
    return fma(quarter, 2.0, 0.125 / quarter)


def tanh(x: Expr) -> Expr:
    size = at_most(abs(x), 10.0)
    growth = _scaled_expm1(size + size, 0)
    return copysign(growth / (growth + 2.0), x)


def erf(x: Expr) -> Expr:
    """`1 - (1 - w/4)**4` for a polynomial `w`: the fourth root of erfc is smooth enough to fit.

    Each step squares `1 - w/power` without forming it, which would lose a small `w`.
    """
    size = at_most(abs(x), 4.0)
    w = fma(polynomial(size, _ERF), size, size)
    for power in (4, 2):
        w = fma(w * (-0.5 / power), w, w)
    return copysign(w, x)
