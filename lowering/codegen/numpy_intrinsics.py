"""What generated source may call, in NumPy, so that it runs unjitted and under a debugger.

Numba compiles each of these names to LLVM instructions instead (`arithmetic`, `memory`,
`control`). Here a buffer is a flat array, a vector is a short array, and an index is an int.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from refcomp.ir.dtypes import to_numpy
from refcomp.runtime import callbacks

inf, nan, isinf, isnan = np.inf, np.nan, np.isinf, np.isnan
min, max, abs, copysign, invert = np.minimum, np.maximum, np.abs, np.copysign, np.invert
floor, ceil, trunc, round = np.floor, np.ceil, np.trunc, np.rint
sqrt, fmod, hypot = np.sqrt, np.fmod, np.hypot
exp, exp2, expm1 = np.exp, np.exp2, np.expm1
log, log2, log10, log1p = np.log, np.log2, np.log10, np.log1p
sin, cos, tan, sinh, cosh, tanh = np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh
asin, acos, atan, atan2 = np.asin, np.acos, np.atan, np.atan2
asinh, acosh, atanh = np.asinh, np.acosh, np.atanh
floordiv, floormod, truncmod = np.floor_divide, np.remainder, np.fmod
shl, shr = np.left_shift, np.right_shift
unrolled = range


def _conversion(dtype: str) -> Callable[[Any], Any]:
    target = to_numpy(dtype)

    def convert(value: Any) -> Any:
        value = np.asarray(value)
        if value.dtype.kind != "f" or target.kind not in "iu":
            return value.astype(target)[()]
        limits = np.iinfo(target)
        high, low = value >= float(limits.max + 1), value <= float(limits.min)
        inside = np.where(high | low | np.isnan(value), 0, value).astype(target)
        return select(high, target.type(limits.max), select(low, target.type(limits.min), inside))

    return convert


boolean, index = map(_conversion, ("bool", "index"))
float16, float32, float64 = (_conversion(f"float{bits}") for bits in (16, 32, 64))
int8, int16, int32, int64 = (_conversion(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (_conversion(f"uint{bits}") for bits in (8, 16, 32, 64))


def reinterpret(value: Any, dtype: str) -> Any:
    return np.asarray(value).view(to_numpy(dtype))[()]


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(condition, if_true, if_false)[()]


def unless(condition: Any, usual: Any, function: str, *operands: Any) -> Any:
    """`usual` where `condition` holds. The math function is called only if some lane needs it."""
    if np.all(condition):
        return usual
    return select(condition, usual, globals()[function](*operands))


def fma(a: Any, b: Any, c: Any) -> Any:
    return a * b + c


def _dot(a_part: str, b_part: str, mask: int = -1) -> Callable[[Any, Any, Any], Any]:
    """`total` plus the products of the parts of two words."""

    def dot(total: Any, a: Any, b: Any) -> Any:
        x = np.ascontiguousarray(a & mask).reshape(-1, 1).view(a_part)
        y = np.ascontiguousarray(b).reshape(-1, 1).view(b_part)
        return total + (x.astype(np.int32) * y).sum(1, np.int32).reshape(np.shape(a))[()]

    return dot


dot_bytes, dot_signed_bytes = _dot("u1", "i1"), _dot("i1", "i1")
dot_small_bytes = _dot("u1", "i1", 0x7F7F7F7F)
dot_halves, dot_halves_by_bytes = _dot("i2", "i2"), _dot("i2", "i1")


def pow(a: Any, b: Any) -> Any:
    return np.float_power(a, b).astype(a.dtype)  # np.pow takes x ** 0.5 as sqrt, unlike C at -inf


def truncdiv(a: Any, b: Any) -> Any:
    return floordiv(a - truncmod(a, b), b)


def popcount(value: Any) -> Any:
    value = np.asarray(value)
    return np.bitwise_count(value.view(f"u{value.itemsize}")).astype(value.dtype)


def erf(value: Any) -> Any:
    return np.vectorize(math.erf, otypes=[value.dtype])(value)[()]


def broadcast(value: Any, lanes: int) -> Any:
    return np.full(lanes, value)


def ramp(base: int, stride: int, lanes: int) -> Any:
    return base + stride * np.arange(lanes)


def span(start: int, lanes: int, stride: int = 1) -> Any:
    """A ramp that is only used as a subscript, and whose stride is a constant."""
    return ramp(start, stride, lanes)


def pattern(start: int, offsets: str) -> Any:
    """Subscripts at these distances from `start`."""
    return start + np.array(offsets.split(), np.int64)


def first_lanes(count: int, lanes: int) -> Any:
    """The mask that holds in the first `count` lanes."""
    return np.arange(lanes) < count


def load(buffer: Any, at: Any, mask: Any) -> Any:
    """`buffer[at]` where `mask` holds, and 0 elsewhere."""
    at, mask = np.broadcast_arrays(at, mask)
    value = np.zeros(at.shape, buffer.dtype)
    value[mask] = buffer[at[mask]]
    return value[()]


def store(buffer: Any, at: Any, value: Any, mask: Any) -> None:
    """`buffer[at] = value` where `mask` holds."""
    at, value, mask = np.broadcast_arrays(at, value, mask)
    buffer[at[mask]] = value[mask]


def prefetch(buffer: Any, at: Any) -> None:
    """A hint to the cache, which has no meaning."""


def outside(at: Any, extent: Any, mask: Any = True) -> bool:
    """Whether `at` leaves `[0, extent)` in any lane where `mask` holds."""
    return bool(np.any(((at < 0) | (at >= extent)) & mask))


def stack(dtype: str, size: int) -> Any:
    """A small buffer. It lives in registers if every subscript becomes a constant."""
    return np.zeros(size, to_numpy(dtype))


def allocate(dtype: str, *extents: int) -> Any:
    """A buffer that lasts until `release`, or until the function returns."""
    try:
        return stack(dtype, math.prod(int(max(extent, 0)) for extent in extents))
    except (MemoryError, ValueError):
        return None


def missing(buffer: Any) -> bool:
    """Whether `allocate` found no memory."""
    return buffer is None


def apart(first: Any, second: Any) -> bool:
    """Whether two buffers start at different addresses."""
    return bool(first.ctypes.data != second.ctypes.data)


def release(buffer: Any) -> None:
    """Ends the life of an allocated buffer. NumPy waits until the function returns."""


def more(*arguments: Any) -> tuple[Any, ...]:
    """Several arguments as one: Python compiles a very long call to code that builds a list."""
    return arguments


def _flatten(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for argument in arguments:
        yield from _flatten(argument) if isinstance(argument, tuple) else [argument]


def call(function: Callable[..., int], *arguments: Any) -> int:
    return function(*_flatten(arguments))


def parallel(runtime: Any, function: Callable[..., int], start: int, stop: int, *rest: Any) -> int:
    """Compiled, this shares out `range(start, stop)` among the threads."""
    return call(function, start, stop, *rest)


def bad_index(runtime: Any, status: int, description: str, mask: Any, *values: Any) -> int:
    """Tell Python `values`, the index and its extent first, in the first lane that is `outside`.

    Exported code has no Python, and gives `status`.
    """
    is_bad = ((values[0] < 0) | (values[0] >= values[1])) & mask
    columns = np.broadcast_arrays(is_bad, *values)[1:]
    return call_packed(runtime, description, *(x.flat[np.argmax(is_bad)] for x in columns))


def call_packed(runtime: Any, description: str, *arguments: Any) -> int:
    return callbacks.invoke(description, _flatten(arguments))
