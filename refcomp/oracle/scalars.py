"""What each scalar operation and conversion means, on NumPy arrays.

The compiler has its own account of these, on purpose. Callers turn NumPy's warnings off.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.ir import dtypes
from refcomp.ir.operations import BINARY_MATH, PREDICATES, UNARY_MATH

Array = NDArray[Any]

# NumPy has little arithmetic on these, so it is done in a wider dtype and rounded or wrapped back.
_CARRIERS = {
    **dict.fromkeys(dtypes.NARROW_FLOATS, "float32"),
    **{"int2": "int8", "int4": "int8", "uint2": "uint8", "uint4": "uint8"},
}
WITHOUT_NAN = ("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")
_erf = np.frompyfunc(math.erf, 1, 1)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op) for op in (*UNARY_MATH, *BINARY_MATH) if op != "erf"},
    **{op: getattr(np, op) for op in ("add", "abs", "floor", "ceil", "trunc", "isnan", "isinf")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"min": np.minimum, "max": np.maximum, "round": np.rint},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"floordiv": np.floor_divide, "floormod": np.remainder, "truncmod": np.fmod},
    "truncdiv": lambda a, b: (a - np.fmod(a, b)) // b,
    "pow": np.float_power,  # np.power takes x ** 0.5 as a square root, which differs at -inf
    "erf": lambda x: np.asarray(_erf(x), np.float64),
    "fma": lambda a, b, c: a * b + c,
}


def _unsigned(x: Array, bits: int) -> Array:
    return x.astype(np.uint64) & np.uint64(2**bits - 1)


def _shift_left(bits: int, x: Array, count: Array) -> Array:
    return np.where(count.astype(np.uint64) < bits, x << count, 0)


def _shift_right(bits: int, x: Array, count: Array) -> Array:
    return np.where(count.astype(np.uint64) < bits, x >> count, x >> (bits - 1) >> 1)


_BY_WIDTH: dict[str, Callable[..., Any]] = {
    "shl": _shift_left,
    "shr": _shift_right,
    "popcount": lambda bits, x: np.bitwise_count(_unsigned(x, bits)),
}
_IN_FLOAT64 = frozenset((*UNARY_MATH, *BINARY_MATH, "fma"))


def carried(x: Array, dtype: str) -> Array:
    """`x`, a `dtype`, in a dtype that holds it exactly and that NumPy can compute with."""
    return x.astype(_CARRIERS[dtype]) if dtype in _CARRIERS else x


def apply(op: str, dtype: str, *operands: Array) -> Array:
    """Operation `op` on operands of `dtype`."""
    if op in _IN_FLOAT64:
        result = FUNCTIONS[op](*[x.astype(np.float64, copy=False) for x in operands])
    elif op in _BY_WIDTH:
        result = _BY_WIDTH[op](dtypes.bits(dtype), *[carried(x, dtype) for x in operands])
    else:
        result = FUNCTIONS[op](*[carried(x, dtype) for x in operands])
    return np.asarray(result) if op in PREDICATES else convert(np.asarray(result), dtype)


def _to_odd_float32(x: Array) -> Array:
    """Rounding to odd first makes a second rounding, to fewer bits, the same as a single one."""
    nearest = x.astype(np.float32)
    inward = np.where(np.abs(nearest) > np.abs(x), np.nextafter(nearest, np.float32(0)), nearest)
    return np.asarray(inward.view(np.uint32) | (inward != x)).view(np.float32)


def _saturate(x: Array, dtype: str) -> Array:
    least, greatest = dtypes.integer_range(dtype)
    x = np.trunc(x.astype(np.float64))
    # The greatest 64-bit integers are not floats, but the power of two just above them is.
    above = x >= float(greatest + 1)
    inside = np.where(above | np.isnan(x), 0, np.maximum(x, float(least)))
    carrier = dtypes.to_numpy(_CARRIERS.get(dtype, dtype))
    return np.where(above, carrier.type(greatest), inside.astype(carrier))


def convert(x: Array, dtype: str) -> Array:
    """`x` as a `dtype`, by the rules of `Cast`."""
    target = dtypes.to_numpy(dtype)
    if x.dtype == target:
        return x
    if x.dtype.itemsize <= 2:
        x = carried(x, x.dtype.name)
    if dtype in dtypes.NARROW_FLOATS:
        if x.dtype != np.float32:
            x = _to_odd_float32(x.astype(np.float64))
        if dtype in WITHOUT_NAN:
            x = np.where(np.isnan(x), np.float32(-0.0), x)
    elif x.dtype.kind == "f" and dtypes.is_integer(dtype):
        x = _saturate(x, dtype)
    elif dtype in _CARRIERS:
        x = x.astype(_CARRIERS[dtype])
    return x.astype(target, copy=False)
