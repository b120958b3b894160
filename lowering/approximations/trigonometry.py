"""The circular functions and their inverses.

    sin(x)    becomes    (-1)**n * polynomial(r),  where  x = n * pi + r

An angle so large that `r` would need more digits of pi is left to the C library.
"""

import math
from collections.abc import Sequence

from refcomp.lowering.approximations.floats import ROUNDER, clamp, fma, polynomial
from refcomp.te.expr import Expr, call
from refcomp.te.functions import copysign, if_then_else, reinterpret, sqrt

_SIN = (-0.16666658, 0.008333027, -0.00019806522, 2.5985976e-06)
_TAN = (
    *(0.33333367, 0.13332072, 0.054126136, 0.020944918),
    *(0.011696849, -0.0009841708, 0.0048967167),
)
_ATAN = (
    *(-0.33333153, 0.19993769, -0.14211024, 0.10665893),
    *(-0.075519934, 0.043209426, -0.01636652, 0.0029203598),
)
_ASIN = (0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306)

_LARGEST_ANGLE = 2.0**18
_PI_HEAD = round(math.pi * 2**30) / 2**30  # short enough for its multiples to be exact
_PI_TAIL = math.pi - _PI_HEAD + math.sin(math.pi)  # the sine is what `math.pi` itself lacks


def _odd(x: Expr, coefficients: Sequence[float]) -> Expr:
    square = x * x
    return fma(x * square, polynomial(square, coefficients), x)


def _reduce(x: Expr, step: float, offset: float = 0) -> tuple[Expr, Expr]:
    """`n`, in the low bits of an integer, and `r`, where `x = (n * step + offset) * pi + r`."""
    steps = fma(x, 1 / (step * math.pi), -offset / step) if offset else x * (1 / (step * math.pi))
    shifted = steps + ROUNDER
    multiple = fma(shifted - ROUNDER, step, offset).astype("float64")
    r = fma(multiple, -_PI_TAIL, fma(multiple, -_PI_HEAD, x.astype("float64")))
    return reinterpret(shifted, "uint32"), r.astype("float32")


def _sine(name: str, x: Expr, offset: float) -> Expr:
    n, r = _reduce(x, 1, offset)
    size = clamp(copysign(_odd(r, _SIN), r), -1.0, 1.0)
    usual = reinterpret(reinterpret(size, "uint32") ^ (n << 31), "float32")
    return if_then_else(abs(x) < _LARGEST_ANGLE, usual, call(name, x))


def sin(x: Expr) -> Expr:
    return _sine("sin", x, 0)


def cos(x: Expr) -> Expr:
    return _sine("cos", x, -0.5)


def tan(x: Expr) -> Expr:
    n, r = _reduce(x, 0.5)
    near = copysign(_odd(r, _TAN), r)
    usual = if_then_else((n & 1).equal(0), near, -1.0 / near)
    return if_then_else(abs(x) < _LARGEST_ANGLE, usual, call("tan", x))


def _reflected(is_reflected: Expr, whole: float, angle: Expr) -> Expr:
    """`whole - angle` if `is_reflected`, with the digits that `whole` loses in a float32."""
    head = round(whole * 2**22) / 2**22
    return if_then_else(is_reflected, head - (angle - (whole - head)), angle)


def _arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Whether `abs(x)` is past 1/2. If so its arccosine, and if not its arcsine."""
    is_steep = abs(x) > 0.5
    angle = _odd(if_then_else(is_steep, sqrt(fma(abs(x), -0.5, 0.5)), abs(x)), _ASIN)
    return is_steep, if_then_else(is_steep, angle + angle, angle)


def asin(x: Expr) -> Expr:
    is_steep, angle = _arcsine(x)
    return copysign(_reflected(is_steep, math.pi / 2, angle), x)


def acos(x: Expr) -> Expr:
    is_steep, angle = _arcsine(x)
    near_an_end = _reflected(x < 0.0, math.pi, angle)
    return if_then_else(
        is_steep, near_an_end, _reflected(~is_steep, math.pi / 2, copysign(angle, x))
    )


def atan(x: Expr) -> Expr:
    is_steep = abs(x) > 1.0
    angle = _odd(if_then_else(is_steep, 1.0 / abs(x), abs(x)), _ATAN)
    return copysign(_reflected(is_steep, math.pi / 2, angle), x)


def atan2(y: Expr, x: Expr) -> Expr:
    is_steep = abs(y) > abs(x)
    low, high = (abs(if_then_else(is_steep, *pair)) for pair in ((x, y), (y, x)))
    ratio = if_then_else(low.equal(high), if_then_else(high > 0.0, 1.0, 0.0), low / high)
    angle = _reflected(is_steep, math.pi / 2, _odd(ratio, _ATAN))
    return copysign(_reflected(reinterpret(x, "int32") < 0, math.pi, angle), y)
