"""Elementwise arithmetic and the functions of the math library. Operands broadcast as in NumPy."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.alignment import is_single, scalar
from refcomp.kernels.operators.operands import check_choice
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.registry import operator
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise
from refcomp.te.tensor import ConstantOp

OVERFLOW = "An integer result that overflows wraps around."
NAN_WINS = "A NaN among the operands gives NaN."
_BY_ZERO = "An integer divided by zero gives 0."
_LOWEST_BY_MINUS_ONE = "The lowest integer divided by -1 gives itself, with remainder 0."


def define_unary(name: str, formula: Callable[[Expr], Expr], since: int, *unspecified: str) -> None:
    """Register the operator that applies `formula` to each element."""

    @operator(name, since, unspecified)
    def definition(x: Tensor) -> Tensor:
        return pointwise(formula, x, name=name.lower())


def define_binary(
    name: str, operation: Callable[[Expr, Expr], Expr], since: int, *unspecified: str
) -> None:
    """Register the operator that applies one scalar `operation` to each pair of elements."""

    @operator(name, since, unspecified)
    def definition(a: Tensor, b: Tensor) -> Tensor:
        return elementwise(operation, a, b, name=name.lower())


def _define_variadic(
    name: str, combine: Callable[[Expr, Expr], Expr], since: int, *unspecified: str
) -> None:
    @operator(name, since, unspecified)
    def definition(first: Tensor, *others: Tensor) -> Tensor:
        if not others:
            return first
        return pointwise(lambda *terms: reduce(combine, terms), first, *others, name=name.lower())


def _sign(x: Expr) -> Expr:
    if dtypes.is_unsigned(x.dtype):
        return te.if_then_else(x > 0, 1, x)
    return te.if_then_else(x > 0, 1, te.if_then_else(x < 0, -1, x))


_LIBRARY = {
    6: (te.exp, te.log, te.sqrt, te.tanh, te.ceil, te.floor),
    7: (te.sin, te.cos, te.tan, te.asin, te.acos, te.atan),
    9: (te.sinh, te.cosh, te.asinh, te.acosh, te.atanh),
    11: (te.round,),
    29: (te.expm1, te.log1p),
}
for _since, _functions in _LIBRARY.items():
    for _function in _functions:
        define_unary(_function.__name__.capitalize(), _function, _since)

define_unary("Erf", te.erf, 9, "On integers the result is truncated toward zero.")
define_unary("Abs", te.abs, 6, OVERFLOW)
define_unary("Neg", lambda x: -x, 6, OVERFLOW)
define_unary("Reciprocal", lambda x: 1 / x, 6)
define_unary("Sign", _sign, 9, "The sign of NaN is NaN.")
define_binary("Add", te.add, 7, OVERFLOW)
define_binary("Sub", te.subtract, 7, OVERFLOW)
define_binary("Mul", te.multiply, 7, OVERFLOW)
define_binary("Div", te.div, 7, _BY_ZERO, _LOWEST_BY_MINUS_ONE)
_define_variadic("Sum", te.add, 6)
_define_variadic("Max", te.max, 6, NAN_WINS)
_define_variadic("Min", te.min, 6, NAN_WINS)


@operator("Mean", 6)
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return pointwise(lambda *terms: reduce(te.add, terms) / len(terms), first, *others, name="mean")


def _floored_remainder(a: Expr, b: Expr) -> Expr:
    """`a - floor(a / b) * b` without the rounding of that formula: `fmod` is exact."""
    remainder = te.fmod(a, b)
    moved = te.if_then_else((remainder < 0) ^ (b < 0), remainder + b, remainder)
    return te.copysign(te.if_then_else(remainder == 0, remainder, moved), b)


@operator("Mod", 10, (_BY_ZERO, _LOWEST_BY_MINUS_ONE))
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    check_choice(fmod, (0, 1), "fmod")
    on_floats, on_integers = (te.fmod, te.truncmod) if fmod else (_floored_remainder, te.floormod)
    return pointwise(on_floats if dtypes.is_float(a.dtype) else on_integers, a, b, name="mod")


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """Exact, by squaring. Six bits of exponent are enough: only 0, 1 and -1 survive more."""
    result, square = te.const(1, base.dtype), base
    for bit in range(6):
        result = result * te.if_then_else((exponent & (1 << bit)) != 0, square, 1)
        square = square * square
    return te.if_then_else(((exponent >> 6) == 0) | (te.abs(base) == 1), result, 0)


def _power(base: Expr, exponent: Expr) -> Expr:
    if dtypes.is_integer(base.dtype) and dtypes.is_integer(exponent.dtype):
        return _integer_power(base, exponent)
    dtype = base.dtype if base.dtype == exponent.dtype else "float64"
    return te.power(base.astype(dtype), exponent.astype(dtype))


@operator(
    "Pow",
    7,
    (
        "An integer power that overflows wraps around, or is 0 from the exponent 64 on.",
        "An integer to a negative or fractional power is truncated toward zero; 0 to a negative "
        "integer gives 0.",
    ),
)
def power(x: Tensor, y: Tensor) -> Tensor:
    # Exporters spell a variance's square and Gelu's cube so, and a product is far cheaper.
    if isinstance(y.op, ConstantOp) and is_single(y) and (count := y.op.value.item()) in (2, 3):
        return pointwise(lambda v, _: reduce(te.multiply, [v] * int(count)), x, y, name="pow")
    return pointwise(_power, x, y, name="pow")


def clamp(x: Expr, low: Expr | float | None, high: Expr | float | None) -> Expr:
    """`x` within the bounds that are given. If they cross, `high` wins."""
    raised: Expr = x if low is None else te.max(x, low)
    return raised if high is None else te.min(raised, high)


_FLOAT32_MAX = float(te.max_value("float32"))


@operator("Clip", 6, (NAN_WINS,))
def clip_by_attributes(
    x: Tensor, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX
) -> Tensor:
    if not dtypes.is_float(x.dtype):
        raise ExprError(f"before opset 12 Clip takes floats, but got {x.dtype}")
    return pointwise(clamp, x, min, max, name="clip")


_UNBOUNDED = "From opset 13 an infinity passes a bound that is left out, as in the function body."


@operator("Clip", 13, (NAN_WINS, _UNBOUNDED))
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if low is None and high is None:
        return x
    bounds = [None if bound is None else scalar(bound, "a bound") for bound in (low, high)]
    return pointwise(clamp, x, *bounds, name="clip")


@operator("Clip", 11, (NAN_WINS,))
def clip_11(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """There is no function body yet, and the text's default bounds are the finite extremes."""
    if dtypes.is_float(x.dtype):
        largest = np.array(float(te.max_value(x.dtype))).astype(dtypes.to_numpy(x.dtype))
        low, high = low or te.constant(-largest, "low"), high or te.constant(largest, "high")
    return clip(x, low, high)
