"""What each scalar operation and cast means, on Python's own bool, int and float.

An operation is done exactly, or in float64, and its result is then wrapped or rounded to its dtype.
"""

import math
import operator
from collections.abc import Callable
from ctypes import c_float
from functools import cache
from typing import Any

import numpy as np

from refcomp.ir import dtypes
from refcomp.ir.dot_products import DOT_PRODUCTS, LOW_BITS
from refcomp.ir.operations import BINARY_MATH, COMPARISONS, UNARY_MATH

Operation = Callable[..., Any]


def _to_float32(value: float) -> float:
    return c_float(value).value


def _narrow_rounding(dtype: str) -> Operation:
    info = dtypes.float_limits(dtype)
    largest, least = float(info.max), float(info.smallest_subnormal)
    precision = int(info.nmant) + 1
    has_nan, has_sign = dtypes.bits(dtype) >= 8, not dtype.endswith("fnu")
    overflow = math.inf if "fn" not in dtype else math.nan if has_nan else largest

    def rounded(value: float) -> float:
        if math.isnan(value):
            return math.copysign(math.nan, value) if has_nan else -0.0
        if not has_sign and value <= least:
            return least if value > 0 else math.nan
        size = min(abs(value), 2 * largest)
        spacing = max(math.ldexp(1, math.frexp(size)[1] - precision), least)
        size = round(size / spacing) * spacing
        if size == 0 and dtype.endswith("uz"):
            return 0.0
        return math.copysign(size if size <= largest else overflow, value)

    return rounded


@cache
def fitting(dtype: str) -> Operation:
    """The function that rounds a float, or wraps an integer, to `dtype`."""
    if dtype in dtypes.NARROW_FLOATS:
        return _narrow_rounding(dtype)
    if not dtypes.is_integer(dtype):
        return {"bool": bool, "float32": _to_float32, "float64": float}[dtype]  # type: ignore[return-value]
    least, greatest = dtypes.integer_range(dtype)
    mask = greatest - least
    return lambda value: ((value - least) & mask) + least


def _integer_to_float32(value: int) -> float:
    # Going through float64 would round twice, unless the bits that it drops leave a trace.
    if abs(value) > 2**53 and value & 0xFFF:
        value = value & ~0xFFF | 0x800
    return _to_float32(value)


@cache
def conversion(source: str, target: str) -> Operation:
    """The meaning of a `Cast`."""
    if dtypes.is_float(source) and dtypes.is_integer(target):
        least, greatest = dtypes.integer_range(target)
        return lambda value: 0 if math.isnan(value) else int(min(max(value, least), greatest))
    if target == "float32" and not dtypes.is_float(source):
        return _integer_to_float32
    return fitting(target)


def _total(quick: Operation, numpy_name: str) -> Operation:
    """`quick`, with IEEE 754's answer where Python raises instead."""

    def total(*values: float) -> float:
        try:
            return quick(*values)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(getattr(np, numpy_name)(*values))

    return total


def _to_whole(rounding: Operation) -> Operation:
    return lambda value: math.copysign(rounding(value), value) if math.isfinite(value) else value


def _truncdiv(a: int, b: int) -> int:
    if b == 0:
        return 0
    return a // b if (a < 0) == (b < 0) else -(-a // b)


_ON_NUMBERS: dict[str, Operation] = {
    op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs")
}
_ON_FLOATS: dict[str, Operation] = {
    **_ON_NUMBERS,
    **{op: _total(getattr(math, op), op) for op in (*UNARY_MATH, *BINARY_MATH)},
    **{op: _to_whole(getattr(math, op)) for op in ("floor", "ceil", "trunc")},
    "round": _to_whole(round),
    "div": _total(operator.truediv, "divide"),
    "min": lambda a, b: a if a < b or a != a else b,
    "max": lambda a, b: a if a > b or a != a else b,
}
_ON_INTEGERS: dict[str, Operation] = {
    **_ON_NUMBERS,
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - b * _truncdiv(a, b) if b else 0,
    "not": operator.invert,
    "shl": lambda a, count: a << count if 0 <= count < 64 else 0,
    "shr": lambda a, count: a >> (count if 0 <= count < 64 else 64),
}
# These cannot leave the range of their operands' dtype.
_CLOSED: dict[str, Operation] = {
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
    **{"min": min, "max": max},
}
_PREDICATES: dict[str, Operation] = {
    **{op: getattr(operator, op) for op in COMPARISONS},
    **{"isnan": math.isnan, "isinf": math.isinf},
}


def _part(word: int, number: int, dtype: str) -> Any:
    return fitting(dtype)(word >> number * dtypes.bits(dtype))


@cache
def operation(op: str, dtype: str, arity: int) -> Operation:
    """The meaning of a `Call` on `arity` operands of `dtype`."""
    fit = fitting(dtype)
    if op in _PREDICATES:
        return _PREDICATES[op]
    if op == "fma":
        return lambda a, b, c: fit(fit(a * b) + c)
    if op in DOT_PRODUCTS:
        first, second = DOT_PRODUCTS[op]
        mask, count = LOW_BITS if op == "dot_small_bytes" else -1, 32 // dtypes.bits(first)
        return lambda c, a, b: fit(
            c + sum(_part(a & mask, n, first) * _part(b, n, second) for n in range(count))
        )
    if dtypes.is_float(dtype):
        exact = _ON_FLOATS[op]
        if dtype in dtypes.NARROW_FLOATS:  # hardware computes these in float32
            return lambda *values: fit(_to_float32(exact(*values)))
    elif op in _CLOSED:
        return _CLOSED[op]
    elif dtype == "bool":
        return {"not": operator.not_}[op]
    elif op == "popcount":
        mask = 2 ** dtypes.bits(dtype) - 1
        return lambda a: fit((a & mask).bit_count())
    else:
        exact = _ON_INTEGERS[op]
        if dtype == dtypes.INDEX and op != "shl":
            return exact
    return (lambda a: fit(exact(a))) if arity == 1 else lambda a, b: fit(exact(a, b))
