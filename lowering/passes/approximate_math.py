"""Replaces float32 exp, expm1, log, log1p, tanh and erf by arithmetic, which vectorises.

    exp(x)    becomes    2**n * polynomial(r),  where  x = n * log(2) + r

Each is within 3.1 ULP, whether or not a multiply and an add fuse, and is right at NaN, the
infinities, both zeros and the subnormals. `benchmarks/math_coefficients.py` fits the polynomials.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from refcomp.ir.nodes import Call, Node
from refcomp.ir.statements import Function
from refcomp.lowering.passes.instructions import rewrite_floats
from refcomp.te.expr import Expr, call
from refcomp.te.functions import copysign, if_then_else, reinterpret

# The constant term comes first.
_EXP = (0.9999997, 0.49999148, 0.16667654, 0.041898157, 0.008289203)
_EXPM1 = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870654)
_LOG = (
    *(-0.4999999, 0.33333948, -0.25001785, 0.19962156),
    *(-0.16570026, 0.14916778, -0.14309925, 0.08740574),
)
_ERF = (
    *(0.12837914, 0.47746724, -0.06187856, -0.07437221, 0.0046044686),
    *(0.008092637, -0.0010281269, -0.00046572945, 0.00013314327, -1.0104302e-05),
)

_LN2 = math.log(2)
_LN2_HEAD = round(_LN2 * 2**16) / 2**16  # short enough for its product with an exponent to be exact
# Floats of this size are spaced by 1: adding it rounds, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23
_FRACTION_BITS, _BIAS = 23, 127

_fma = partial(call, "fma")


def approximate_math(function: Function) -> Function:
    def rule(node: Node) -> Node:
        if isinstance(node, Call) and node.dtype == "float32" and node.op in APPROXIMATIONS:
            return APPROXIMATIONS[node.op](Expr(node.args[0])).node
        return node

    return rewrite_floats(function, rule)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = _fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = _fma(result, x, coefficient)
    return result


def _at_most(x: Expr, limit: float) -> Expr:
    return if_then_else(x > limit, limit, x)  # a NaN passes


def _clamp(x: Expr, low: float, high: float) -> Expr:
    return _at_most(if_then_else(x < low, low, x), high)


def _reduce(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """`n + bias`, in the low bits of an integer, and `r`, where `x = n * log(2) + r`."""
    shifted = _fma(x, 1 / _LN2, _ROUNDER + bias)
    n = shifted - (_ROUNDER + bias)
    return reinterpret(shifted, "uint32"), _fma(n, _LN2_HEAD - _LN2, _fma(n, -_LN2_HEAD, x))


def _power_of_two(biased_exponent: Expr) -> Expr:
    return reinterpret(biased_exponent << _FRACTION_BITS, "float32")


def _exp(x: Expr) -> Expr:
    # As two factors, 2**n can overflow and underflow, and only the last product rounds.
    exponents, r = _reduce(_clamp(x, -104.0, 89.0), 2 * _BIAS)
    half = exponents >> 1
    return _polynomial(r, (1.0, *_EXP)) * _power_of_two(half) * _power_of_two(exponents - half)


def _scaled_expm1(x: Expr, exponent: int) -> Expr:
    """`2**exponent * expm1(x)`, for an `x` that keeps `2**exponent * exp(x)` normal."""
    biased_exponent, r = _reduce(x, _BIAS + exponent)
    scale = _power_of_two(biased_exponent)
    return _fma(scale, _fma(r * r, _polynomial(r, _EXPM1), r), scale - 2.0**exponent)


def _expm1(x: Expr) -> Expr:
    half = _scaled_expm1(_clamp(x, -20.0, 89.0), -1)
    return if_then_else(abs(x) < 2.0**-25, x, half + half)


def _tanh(x: Expr) -> Expr:
    size = _at_most(abs(x), 10.0)
    growth = _scaled_expm1(size + size, 0)
    return copysign(growth / (growth + 2.0), x)


def _erf(x: Expr) -> Expr:
    """`1 - (1 - w/4)**4` for a polynomial `w`: the fourth root of erfc is smooth enough to fit.

    Each step squares `1 - w/power` without forming it, which would lose a small `w`.
    """
    size = _at_most(abs(x), 4.0)
    w = _fma(_polynomial(size, _ERF), size, size)
    for power in (4, 2):
        w = _fma(w * (-0.5 / power), w, w)
    return copysign(w, x)


def _log_of_normal(x: Expr, exponent_offset: Expr | int = 0) -> Expr:
    """With `x = 2**n * (1 + f)`, and `1 + f` between sqrt(1/2) and sqrt(2)."""
    word, root_half = reinterpret(x, "int32"), 0x3F3504F3
    n = (word - root_half) >> _FRACTION_BITS
    f = reinterpret(word - (n << _FRACTION_BITS), "float32") - 1.0
    exponent = (n + exponent_offset).astype("float32")
    return _fma(exponent, _LN2, _fma(f * f, _polynomial(f, _LOG), f))


def _with_limits_of_log(x: Expr, usual: Expr) -> Expr:
    at_or_below_zero = if_then_else(x.equal(0.0), -math.inf, math.nan)
    return if_then_else(x > 0.0, if_then_else(x < math.inf, usual, x), at_or_below_zero)


def _log(x: Expr) -> Expr:
    subnormal = x < 2.0 ** (1 - _BIAS)
    normal = if_then_else(subnormal, x * 2.0**_FRACTION_BITS, x)
    offset = if_then_else(subnormal, -_FRACTION_BITS, 0)
    return _with_limits_of_log(x, _log_of_normal(normal, offset))


def _log1p(x: Expr) -> Expr:
    rounded = 1.0 + x
    lost = x - (rounded - 1.0)
    return _with_limits_of_log(rounded, copysign(_log_of_normal(rounded) + lost / rounded, x))


APPROXIMATIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
}
