"""Arrays that start on a cache line, so that no vector load straddles two."""

import ctypes
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ALIGNMENT = 64
_DATA_OFFSET = object.__basicsize__  # in NumPy's C interface the data pointer follows the header
_word_at = ctypes.c_size_t.from_address


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, which itself takes longer than a small kernel."""
    return _word_at(id(array) + _DATA_OFFSET).value


def array_at(address: int, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """An array over memory that its owner must keep alive."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer: Any = (ctypes.c_char * size).from_address(address) if size else None
    return np.ndarray(shape, dtype, buffer)


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -address_of(block) % ALIGNMENT)


def pack(sizes: Iterable[int]) -> tuple[list[int], int]:
    """Where blocks of these sizes start when laid end to end on cache lines, and the total."""
    *offsets, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    return offsets, total
