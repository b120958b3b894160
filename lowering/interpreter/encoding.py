"""Moves Python numbers into and out of NumPy arrays, without changing a bit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.ir import dtypes


class _StoredNan(float):
    """A NaN that remembers its bits. A copy passes it on, and arithmetic gives a plain float."""

    __slots__ = ("bits",)
    bits: int


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(f"u{array.itemsize}")


def _widest(dtype: str) -> str:
    return "f8" if dtypes.is_float(dtype) else "u8" if dtypes.is_unsigned(dtype) else "i8"


def decode(array: NDArray[Any], dtype: str) -> list[Any]:
    """The elements of `array`, in row-major order, its bits being read as `dtype`."""
    flat = array.reshape(-1).view(dtypes.to_numpy(dtype))
    if not dtypes.is_float(dtype):
        return flat.tolist()
    with np.errstate(invalid="ignore"):
        wide = flat.astype(np.float64)
    values = wide.tolist()
    for position in np.isnan(wide).nonzero()[0].tolist():
        values[position] = nan = _StoredNan(values[position])
        nan.bits = int(_bits(flat)[position])
    return values


def encode(values: Sequence[Any], dtype: str) -> NDArray[Any]:
    """The inverse of `decode`."""
    wide = np.array(values, _widest(dtype))
    with np.errstate(invalid="ignore"):
        array = wide.astype(dtypes.to_numpy(dtype))
    for position in np.isnan(wide).nonzero()[0].tolist():
        if isinstance(values[position], _StoredNan):
            _bits(array)[position] = values[position].bits
    return array


def reinterpret(source: str, target: str, value: Any) -> Any:
    """The meaning of a `Reinterpret`."""
    return decode(encode([value], source), target)[0]


def same_bits(a: Any, b: Any) -> bool:
    """Whether two values of one dtype are the same. Zeros differ by sign; all NaNs are alike."""
    if a == b:
        return a != 0 or math.copysign(1, a) == math.copysign(1, b)
    return a != a and b != b
