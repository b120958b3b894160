"""The scalar functions of the DSL: conditionals, integer division, and mathematics.

Each also takes whole tensors.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir.constants import fold
from refcomp.ir.nodes import FALSE, TRUE, Call, Const, Node, Reinterpret, Select
from refcomp.te import typing_rules
from refcomp.te.broadcasting import on_tensors
from refcomp.te.expr import Expr, as_condition, as_node, call, operand


@on_tensors
def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    """`t` where `cond` holds, else `f`. Only the arm that is taken is evaluated."""
    return Expr(fold(Select(as_condition(cond), *typing_rules.unify([operand(t), operand(f)]))))


def _joined(op: str, empty: Node, conditions: tuple[Any, ...]) -> Expr:
    nodes = [node for node in map(as_condition, conditions) if node is not empty]
    return Expr(reduce(lambda a, b: fold(Call(op, a, b)), nodes) if nodes else empty)


@on_tensors
def all(*conditions: Any) -> Expr:
    """Whether every condition holds. All of them are evaluated."""
    return _joined("and", TRUE, conditions)


@on_tensors
def any(*conditions: Any) -> Expr:
    """Whether some condition holds. All of them are evaluated."""
    return _joined("or", FALSE, conditions)


@on_tensors
def cast(value: Any, dtype: Any) -> Expr:
    """`value.astype(dtype)`."""
    return Expr(as_node(value)).astype(dtype)


@on_tensors
def reinterpret(value: Any, dtype: Any) -> Expr:
    """The bits of `value` as another dtype of the same width, which is 8 or more."""
    node, dtype = as_node(value), dtypes.canonical(dtype)
    if dtypes.bits(dtype) != dtypes.bits(node.dtype) or dtypes.bits(dtype) < 8:
        raise ExprError(
            f"cannot reinterpret {node.dtype} as {dtype}: both need one width of 8 bits or more"
        )
    return Expr(node if node.dtype == dtype else Reinterpret(node, dtype))


def _limit(dtype: Any, upper: bool) -> Expr:
    dtype = dtypes.canonical(dtype)
    if not dtypes.is_float(dtype):
        return Expr(Const(dtypes.integer_range(dtype)[upper], dtype))
    limits = dtypes.float_limits(dtype)
    return Expr(Const(float(limits.max if upper else limits.min), dtype))


def min_value(dtype: Any) -> Expr:
    """The lowest finite value of `dtype`."""
    return _limit(dtype, False)


def max_value(dtype: Any) -> Expr:
    """The highest finite value of `dtype`."""
    return _limit(dtype, True)


def _is_integer(value: Any) -> bool:
    return dtypes.is_integer(as_node(value).dtype)


def _named(name: str, doc: str, function: Callable[..., Expr]) -> Callable[..., Expr]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return on_tensors(function)


def _on_floats(op: str, operands: tuple[Any, ...]) -> Expr:
    if np.all([_is_integer(value) for value in operands]):
        operands = tuple(cast(value, "float32") for value in operands)
    return call(op, *operands)


def _math(op: str) -> Callable[..., Expr]:
    doc = f"`{op}` as in C's math library. An integer is converted to float32 first."
    return _named(op, doc, lambda x: _on_floats(op, (x,)))


def _math2(op: str, name: str = "") -> Callable[..., Expr]:
    doc = f"`{op}` as in C's math library. Two integers are converted to float32 first."
    return _named(name or op, doc, lambda x, y: _on_floats(op, (x, y)))


def _rounding(name: str, op: str, doc: str) -> Callable[..., Expr]:
    return _named(name, doc, lambda x: Expr(as_node(x)) if _is_integer(x) else call(op, x))


def _binary(name: str, op: str, doc: str) -> Callable[..., Expr]:
    return _named(name, doc, lambda a, b: call(op, a, b))


sqrt, erf, exp, exp2, expm1 = map(_math, ("sqrt", "erf", "exp", "exp2", "expm1"))
log, log2, log10, log1p = map(_math, ("log", "log2", "log10", "log1p"))
sin, cos, tan, asin, acos, atan = map(_math, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_math, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_math, ("asinh", "acosh", "atanh"))
fmod, atan2, hypot, copysign = map(_math2, ("fmod", "atan2", "hypot", "copysign"))
power = _math2("pow", "power")

floor = _rounding("floor", "floor", "Round down.")
ceil = _rounding("ceil", "ceil", "Round up.")
trunc = _rounding("trunc", "trunc", "Round toward zero.")
round = _rounding("round", "round", "Round to the nearest integer, ties to even.")
nearbyint = _rounding("nearbyint", "round", "The same as `round`.")

floordiv = _binary("floordiv", "floordiv", "`a // b`: rounds down, and gives 0 if `b` is 0.")
floormod = _binary("floormod", "floormod", "`a % b`: has the sign of `b`, and is 0 if `b` is 0.")
truncdiv = _binary("truncdiv", "truncdiv", "Integer division toward zero; 0 if `b` is 0.")
truncmod = _binary("truncmod", "truncmod", "The remainder with the sign of `a`; 0 if `b` is 0.")
indexdiv = _binary("indexdiv", "floordiv", "The same as `floordiv`.")
indexmod = _binary("indexmod", "floormod", "The same as `floormod`.")


def add(a: Any, b: Any) -> Any:
    """`a + b`, for expressions or whole tensors."""
    return a + b


def subtract(a: Any, b: Any) -> Any:
    """`a - b`, for expressions or whole tensors."""
    return a - b


def multiply(a: Any, b: Any) -> Any:
    """`a * b`, for expressions or whole tensors."""
    return a * b


@on_tensors
def div(a: Any, b: Any) -> Expr:
    """Division as in C: toward zero for integers."""
    return call("truncdiv" if _is_integer(a) and _is_integer(b) else "div", a, b)


@on_tensors
def abs(x: Any) -> Expr:
    """The magnitude. The lowest value of a signed integer is its own."""
    return call("abs", x)


@on_tensors
def popcount(x: Any) -> Expr:
    """The number of bits that are set in an integer."""
    return call("popcount", x)


@on_tensors
def isnan(x: Any) -> Expr:
    """Whether `x` is NaN."""
    return _on_floats("isnan", (x,))


@on_tensors
def isinf(x: Any) -> Expr:
    """Whether `x` is an infinity."""
    return _on_floats("isinf", (x,))


@on_tensors
def isfinite(x: Any) -> Expr:
    """Whether `x` is neither NaN nor an infinity."""
    return ~(isnan(x) | isinf(x))


def _as_one_operation(x: Any, formula: Callable[[Expr], Expr]) -> Expr:
    """A formula that rounds once to a narrow float, as an operation does, not at each step."""
    value = cast(x, "float32") if _is_integer(x) else Expr(as_node(x))
    return formula(value.astype(dtypes.accumulator(value.dtype))).astype(value.dtype)


@on_tensors
def rsqrt(x: Any) -> Expr:
    """`1 / sqrt(x)`."""
    return _as_one_operation(x, lambda value: 1 / sqrt(value))


@on_tensors
def sigmoid(x: Any) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return _as_one_operation(x, lambda value: 1 / (1 + exp(-value)))


def extreme(dtype: str, upper: bool) -> Expr:
    """The value that none of `dtype` passes: an infinity, or an integer's limit."""
    if dtypes.is_float(dtype):
        return Expr(Const(math.inf if upper else -math.inf, dtype))
    return _limit(dtype, upper)
