"""The bit patterns of the narrow types, converted to and from wider values with no branch.

A narrow float is computed as a float32, and a narrow integer as an 8-bit one: its carrier.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from refcomp.ir import dtypes
from refcomp.te.expr import Expr, call, const
from refcomp.te.functions import if_then_else, isnan, reinterpret

CARRIERS = {
    **dict.fromkeys(dtypes.NARROW_FLOATS, "float32"),
    **{"int2": "int8", "int4": "int8", "uint2": "uint8", "uint4": "uint8"},
}

# The fields of a float32.
_FRACTION_BITS, _BIAS = 23, 127
_SIGN, _INFINITY, _QUIET = 1 << 31, 0xFF << 23, 1 << 22


class _Format(NamedTuple):
    """A signed float. A code is a bit pattern without its sign."""

    width: int
    fraction_bits: int
    least_exponent: int  # of a normal number
    largest_code: int  # of a finite number
    has_infinity: bool
    has_nan: bool
    has_negative_zero: bool  # where there is none, its pattern is the one NaN

    @property
    def dropped_bits(self) -> int:
        return _FRACTION_BITS - self.fraction_bits

    @property
    def rebias(self) -> int:
        """What to add to a normal number's code, once it is shifted, to have a float32."""
        return (_BIAS - 1 + self.least_exponent) << _FRACTION_BITS

    @property
    def least_subnormal(self) -> float:
        return math.ldexp(1, self.least_exponent - self.fraction_bits)


@cache
def _format(dtype: str) -> _Format:
    info = dtypes.float_limits(dtype)
    return _Format(
        width=int(info.bits),
        fraction_bits=int(info.nmant),
        least_exponent=int(info.minexp),
        largest_code=int(stored(info.max, dtype)),
        has_infinity="fn" not in dtype,
        has_nan=info.bits >= 8,
        has_negative_zero=not dtype.endswith("uz"),
    )


def storage(dtype: str) -> str:
    """The unsigned integer type that holds the bits of `dtype`."""
    return f"uint{8 * dtypes.itemsize(dtype)}"


def stored(values: Any, dtype: str) -> Any:
    """The bits of a number or an array, as a `dtype` has them in memory."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtypes.to_numpy(dtype), copy=False).view(storage(dtype))


def decode(bits: Expr, dtype: str) -> Expr:
    """The value of a `dtype` with these bits, in its carrier."""
    if dtypes.is_integer(dtype):
        spare = 8 - dtypes.bits(dtype)
        return bits.astype(CARRIERS[dtype]) << spare >> spare
    bits = bits.astype("uint32")
    match dtype:
        case "bfloat16":
            return _float(bits << 16)
        case "float8_e8m0fnu":
            # Both ends of the exponent's range need the same extra bit: 2**-127, and NaN.
            at_an_end = bits.equal(0) | bits.equal(0xFF)
            return _float(if_then_else(at_an_end, bits << 23 | _QUIET, bits << 23))
    return _decode_float(bits, _format(dtype))


def encode(value: Expr, dtype: str) -> Expr:
    """The bits of `value` cast to `dtype`. The value may have any type that is not narrow."""
    if dtypes.is_integer(dtype):
        if dtypes.is_float(value.dtype):
            least, greatest = dtypes.integer_range(dtype)
            value = call("min", call("max", value.astype("int8"), least), greatest)
        return value.astype("uint8") & (2 ** dtypes.bits(dtype) - 1)
    value = _to_float32(value)
    match dtype:
        case "bfloat16":
            word = _word(value)
            bits = if_then_else(isnan(value), word >> 16 | _QUIET >> 16, _shift_to_even(word, 16))
        case "float8_e8m0fnu":
            exponent = (_word(value) + _QUIET) >> _FRACTION_BITS  # a tie rounds up
            bits = if_then_else(value < 1.5 * 2.0**-_BIAS, 0, exponent)
            bits = if_then_else(value > 0, bits, 0xFF)
        case _:
            bits = _encode_float(value, _format(dtype))
    return bits.astype(storage(dtype))


def _float(word: Expr) -> Expr:
    return reinterpret(word, "float32")


def _word(value: Expr) -> Expr:
    return reinterpret(value, "uint32")


def _shift_to_even(word: Expr, count: int) -> Expr:
    """`word >> count`, rounded to the nearest, ties to even."""
    return (word + (2 ** (count - 1) - 1) + (word >> count & 1)) >> count


def _to_float32(value: Expr) -> Expr:
    """Rounding to odd here makes the second rounding, to fewer bits, the same as a single one."""
    if value.dtype == "float32" or dtypes.bits(value.dtype) <= 16:
        return value.astype("float32")
    exact = value.astype("float64")
    nearest = exact.astype("float32")
    inward = _word(nearest) - (abs(exact) < abs(nearest)).astype("uint32")
    return _float(inward | call("ne", exact, nearest).astype("uint32"))


def _decode_float(bits: Expr, form: _Format) -> Expr:
    sign_bit = 1 << (form.width - 1)
    code = bits & (sign_bit - 1)
    shifted = code << form.dropped_bits
    # Scaling `shifted` would serve for subnormals too, but some CPUs are very slow on those.
    subnormal = _word(code.astype("int32").astype("float32") * form.least_subnormal)
    word = if_then_else(code < 1 << form.fraction_bits, subnormal, shifted + form.rebias)
    if not form.has_negative_zero:
        word = if_then_else(bits.equal(sign_bit), _INFINITY | _QUIET, word)
    elif form.has_nan:
        word = if_then_else(code > form.largest_code, shifted | _INFINITY, word)
    return _float(word | (bits << (32 - form.width) & _SIGN))


def _encode_float(value: Expr, form: _Format) -> Expr:
    size, sign_bit = abs(value), 1 << (form.width - 1)
    # A float32 this large is spaced as the subnormals are, so adding it does the rounding.
    anchor = const(form.least_subnormal * 2**_FRACTION_BITS)
    code = if_then_else(
        size < math.ldexp(1, form.least_exponent),
        _word(size + anchor) - _word(anchor),
        _shift_to_even(_word(size) - form.rebias, form.dropped_bits),
    )
    # The code after the largest is the infinity, or else the NaN.
    code = call("min", code, form.largest_code + form.has_nan)
    if form.has_infinity:
        code = if_then_else(isnan(value), code | _QUIET >> form.dropped_bits, code)
    bits = code | (_word(value) >> (32 - form.width) & sign_bit)
    if not form.has_negative_zero:
        return if_then_else(code.equal(0), 0, bits)
    return bits if form.has_nan else if_then_else(isnan(value), sign_bit, bits)
