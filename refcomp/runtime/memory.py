"""Arrays that start on a cache line, so that no vector load straddles two."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ALIGNMENT = 64


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % ALIGNMENT)


def pack(sizes: Iterable[int]) -> tuple[list[int], int]:
    """Where blocks of these sizes start when laid end to end on cache lines, and the total."""
    *offsets, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    return offsets, total
