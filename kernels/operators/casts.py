"""Conversions between element types: by value (Cast, CastLike) and by bits (BitCast)."""

from functools import reduce

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.arithmetic import clamp
from refcomp.kernels.operators.operands import check_choice, element_type
from refcomp.kernels.operators.pointwise import pointwise, wide
from refcomp.kernels.operators.precision import widened
from refcomp.kernels.registry import operator
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise

_POWER_OF_TWO = "float8_e8m0fnu"
_FRACTION_BITS = 52  # of a float64
# What to add to a float64's bits so that dropping the fraction rounds in each mode.
_CARRY = {"down": 0, "nearest": 1 << (_FRACTION_BITS - 1), "up": (1 << _FRACTION_BITS) - 1}

_UNSPECIFIED = (
    "A float is truncated toward zero on its way to an integer.",
    "A float out of an integer's range saturates, and NaN gives 0.",
    "Into float4 or float6, a value out of range saturates and NaN gives a zero.",
    "Into float8e8m0, a negative value loses its sign.",
)


def _real(value: Expr) -> Expr:
    return wide(value) if dtypes.is_float(value.dtype) else value.astype("float64")


def to_small_float(value: Expr, dtype: str, saturate: bool) -> Expr:
    """Into a float of 8 bits or fewer. Those under 8 have no NaN, so they always saturate."""
    value = _real(value)
    if saturate or dtypes.bits(dtype) < 8:
        limit = float(te.max_value(dtype))
        value = clamp(value, -limit, limit)
    return value.astype(dtype)


def _to_power_of_two(value: Expr, saturate: bool, round_mode: str) -> Expr:
    """float8e8m0 is a bare exponent with a bias of 127, in which 255 stands for NaN."""
    magnitude = abs(value.astype("float64"))
    bounded = clamp(magnitude, 2.0**-127, 2.0**127)
    bits = te.reinterpret(bounded, "uint64") + _CARRY[round_mode]
    exponent = ((bits >> _FRACTION_BITS) - (1023 - 127)).astype("uint8")
    invalid = te.isnan(magnitude) if saturate else bounded != magnitude
    return te.reinterpret(te.if_then_else(invalid, 255, exponent), _POWER_OF_TWO)


def _convert(value: Expr, dtype: str, saturate: bool, round_mode: str) -> Expr:
    if dtype == "bool":
        return wide(value) != 0
    if dtype == _POWER_OF_TWO:
        return _to_power_of_two(value, saturate, round_mode)
    if dtypes.is_float(dtype) and dtypes.bits(dtype) <= 8:
        return to_small_float(value, dtype, saturate)
    return value.astype(dtype)


def _cast(x: Tensor, dtype: str, saturate: int, round_mode: str) -> Tensor:
    check_choice(round_mode, _CARRY, "round_mode")
    if x.dtype == dtype and not (saturate and dtype == "float8_e5m2"):  # it has infinities
        return x
    return elementwise(_convert, x, dtype, bool(saturate), round_mode, name="cast")


def _cast_before_24(x: Tensor, dtype: str, saturate: int) -> Tensor:
    """Then an infinity became NaN in the float8 types that end in "fnuz", even when saturating."""
    if dtype.endswith("fnuz") and dtypes.is_float(x.dtype):
        x = pointwise(lambda v: te.if_then_else(te.isinf(v), np.nan, v), widened(x), name="finite")
    return _cast(x, dtype, saturate, "up")


@operator("Cast", 6, _UNSPECIFIED)
def cast_6(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return _cast_before_24(x, element_type(to), saturate)


@operator("Cast", 24, _UNSPECIFIED)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, element_type(to), saturate, round_mode)


@operator("CastLike", 15, _UNSPECIFIED)
def cast_like_15(x: Tensor, like: Tensor, *, saturate: int = 1) -> Tensor:
    return _cast_before_24(x, like.dtype, saturate)


@operator("CastLike", 24, _UNSPECIFIED)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, like.dtype, saturate, round_mode)


def _by_code(dtype: str) -> np.typing.NDArray[np.generic]:
    """Every value of a dtype under 8 bits, in the order of its bit patterns."""
    return np.arange(2 ** dtypes.bits(dtype), dtype=np.uint8).view(dtypes.to_numpy(dtype))


def _code(value: Expr) -> Expr:
    """The bit pattern of a value under 8 bits."""
    count = 2 ** dtypes.bits(value.dtype)
    if dtypes.is_integer(value.dtype):
        return value.astype("int32") & (count - 1)
    # Below the sign bit, a float's pattern is the number of positive values that it reaches.
    steps = _by_code(value.dtype)[1 : count // 2].astype(np.float64).tolist()
    reached: Expr = reduce(te.add, [(abs(wide(value)) >= s).astype("int32") for s in steps])
    return reached + te.if_then_else(te.copysign(1.0, wide(value)) < 0, count // 2, 0)


def _width(dtype: str) -> int:
    return 8 if dtype == "bool" else dtypes.bits(dtype)


def _reinterpret(value: Expr, dtype: str) -> Expr:
    if dtype == "bool":
        return te.reinterpret(value, "uint8") != 0
    return te.reinterpret(value.astype("uint8") if value.dtype == "bool" else value, dtype)


@operator("BitCast", 26, ("Any byte but 0 is true as a bool.",))
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    if _width(dtype) != _width(x.dtype):
        raise ExprError(f"{x.dtype} and {dtype} differ in width; use Cast to convert values")
    if dtype == x.dtype:
        return x
    if _width(dtype) >= 8:
        return elementwise(_reinterpret, x, dtype, name="bit_cast")
    table = te.constant(_by_code(dtype), name="values")
    return elementwise(lambda value: table[_code(value)], x, name="bit_cast")
