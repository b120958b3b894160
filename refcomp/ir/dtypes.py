"""The scalar types. A dtype is a string, spelt as NumPy and ml_dtypes spell it.

Every element fills whole bytes in memory, the types under 8 bits included. One dtype is the
compiler's own: `index`, the 64-bit type of subscripts and loop bounds. Its arithmetic is taken
to be exact, which is what lets the simplifier treat it as algebra; every other integer wraps.
"""

import re
from functools import cache
from typing import Any

import numpy as np

from refcomp.errors import ExprError

INDEX = "index"
SIGNED = ("int2", "int4", "int8", "int16", "int32", "int64")
UNSIGNED = ("uint2", "uint4", "uint8", "uint16", "uint32", "uint64")
NARROW_FLOATS = (
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
)
FLOATS = (*NARROW_FLOATS, "float32", "float64")
ALL = ("bool", *SIGNED, *UNSIGNED, *FLOATS)

# The largest value of a size variable. It is a little under the int32 limit, so that a condition
# such as `i < n + 1` provably does not wrap.
MAX_SIZE = 2**31 - 2**16

_INTEGERS = frozenset((*SIGNED, *UNSIGNED, INDEX))
# Classic TVM gives these bare names 32 bits, where NumPy gives them 64.
_BARE_NAMES = {"int": "int32", "uint": "uint32", "float": "float32"}


def canonical(dtype: Any) -> str:
    """The name of a dtype, given as a string, a scalar type or NumPy's or PyTorch's dtype."""
    if isinstance(dtype, str) and dtype in ALL:
        to_numpy(dtype)  # so that NumPy knows the name too
        return dtype
    if type(dtype).__module__ == "torch":
        return canonical(str(dtype).removeprefix("torch."))
    try:
        name = _BARE_NAMES.get(str(dtype)) or np.dtype(dtype).name
    except TypeError:
        name = None
    if dtype is None or name not in ALL:
        raise ExprError(f"unknown dtype {dtype!r}; the dtypes are {', '.join(ALL)}")
    return str(name)


@cache
def to_numpy(dtype: str) -> np.dtype[Any]:
    """The NumPy dtype that holds values of `dtype`."""
    if dtype != INDEX and dtype not in np.sctypeDict:
        import ml_dtypes  # it takes longer to import than a small model takes to load

        return np.dtype(getattr(ml_dtypes, dtype))
    return np.dtype("int64" if dtype == INDEX else dtype)


@cache
def float_limits(dtype: str) -> Any:
    """What `numpy.finfo` says of a float dtype, narrow ones included."""
    if dtype in ("float16", "float32", "float64"):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(to_numpy(dtype))


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return dtype in _INTEGERS


def is_unsigned(dtype: str) -> bool:
    return dtype.startswith("uint")


@cache
def bits(dtype: str) -> int:
    """The width of a value, which may be less than its storage."""
    if dtype == "bool":
        return 1
    found = re.search(r"\d+", dtype)
    return int(found[0]) if found else 64


def itemsize(dtype: str) -> int:
    """The bytes that one element takes in memory."""
    return to_numpy(dtype).itemsize


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or bool dtype."""
    if dtype == "bool" or is_unsigned(dtype):
        return 0, 2 ** bits(dtype) - 1
    return -(2 ** (bits(dtype) - 1)), 2 ** (bits(dtype) - 1) - 1


def accumulator(dtype: str) -> str:
    """The dtype in which a reduction over `dtype` is carried out."""
    return "float32" if dtype in NARROW_FLOATS else dtype


def promote(left: str, right: str) -> str:
    """The dtype of an operation on two different dtypes.

    A float beats an integer of any width, then the wider type wins, then the unsigned one.
    Two floats of one width, such as float16 and bfloat16, meet in float32.
    """
    if left != right and is_float(left) and is_float(right) and bits(left) == bits(right):
        return "float32"
    return max(left, right, key=lambda dtype: (is_float(dtype), bits(dtype), is_unsigned(dtype)))
