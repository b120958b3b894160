"""Strategies that the families share: shapes, broadcasting, axes, and arrays.

Hypothesis draws an array's kind and a seed, and NumPy fills it. That is far quicker than drawing
each element, and a shape can shrink without the values having to be found again.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.ir import dtypes

Shape = tuple[int, ...]

# On both sides of the vector widths, where a back end's main loop hands over to its tail.
AROUND_VECTORS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 257, 1025)
MAX_ELEMENTS = 4096
_REAL_EXCESS = 5  # how many times more elements a shape may have, if it has a real size

FLAG = st.integers(0, 1)
RANDOM = st.integers(0, 2**16).map(np.random.default_rng)
INDEX_TYPES = st.sampled_from(("int64", "int32"))


@cache
def one_in(count: int) -> st.SearchStrategy[bool]:
    """True one time in `count`. It shrinks to False."""
    return st.integers(1, count).map(lambda n: n == count)


_wants_real = ContextVar("wants_real", default=False)


@contextmanager
def at_real_sizes() -> Iterator[None]:
    """Meanwhile every generator that can have real sizes has them."""
    token = _wants_real.set(True)
    try:
        yield
    finally:
        _wants_real.reset(token)


def is_real(draw: DrawFn) -> bool:
    """Whether a generator should take `real_sizes`: now and then, or `at_real_sizes`."""
    return _wants_real.get() or draw(one_in(10))


@cache
def sizes(min_size: int = 0, max_size: int = 1025) -> st.SearchStrategy[int]:
    """One extent: mostly small, often near a vector width, and now and then zero."""
    small = [*range(max(min_size, 1), min(max(min_size, 6), max_size) + 1)]
    rare = [size for size in (*AROUND_VECTORS, 0, 0) if min_size <= size <= max_size]
    return st.sampled_from(sorted(small * 6) + rare)


@cache
def real_sizes(most: int) -> st.SearchStrategy[int]:
    """An extent from 16 to `most`, as real networks have: whole tiles, or those and a tail.

    A long one passes every lower threshold too, so the long ones are drawn the most.
    """
    listed = []
    for power in range(4, most.bit_length()):
        tile = 2**power
        tails = (0, 0, 1, 3, 4, 8, tile // 4 + 5, tile // 2, tile // 2 + 7, tile - 1)
        listed += [min(tile + tail, most - tail % 8) for tail in tails] * (power - 2)
    return st.sampled_from(sorted(listed))


@st.composite
def shapes(
    draw: DrawFn,
    min_rank: int = 0,
    max_rank: int = 4,
    min_size: int = 0,
    max_size: int | None = None,
    max_elements: int = MAX_ELEMENTS,
) -> Shape:
    """A shape. Its nonzero extents multiply to at most `max_elements`, if `min_size` allows.

    Without a `max_size`, some shapes have a real size along one axis, and more elements.
    """
    extents = sizes(min_size) if max_size is None else sizes(min_size, max_size)
    shape = draw(st.lists(extents, min_size=min_rank, max_size=max_rank))
    least, longest = max(min_size, 1), len(shape) - 1  # the last is the one that gets vectorized
    if shape and max_size is None and is_real(draw):
        max_elements *= _REAL_EXCESS
        longest = draw(st.just(longest) | axis(len(shape), negative=False))
        shape[longest] = draw(real_sizes(max_elements))
    for place in sorted(range(len(shape)), key=longest.__eq__):
        excess = math.ceil(math.prod(filter(None, shape)) / max_elements)
        if excess > 1 and shape[place]:
            shape[place] = max(shape[place] // excess, least)
    return tuple(shape)


@st.composite
def broadcastable_to(draw: DrawFn, shape: Sequence[int], min_rank: int = 0) -> Shape:
    """A shape that broadcasts to `shape`, and is often `shape` itself."""
    if not draw(st.booleans()):
        return tuple(shape)
    kept = shape[draw(st.integers(0, len(shape) - min_rank)) :]
    return tuple(1 if draw(st.booleans()) else size for size in kept)


@st.composite
def broadcasting_shapes(draw: DrawFn, /, count: int, **limits: int) -> list[Shape]:
    """`count` shapes that broadcast with each other. `limits` are those of `shapes`."""
    whole = draw(shapes(**limits))
    return [draw(broadcastable_to(whole)) for _ in range(count)]


def axis(rank: int, negative: bool = True) -> st.SearchStrategy[int]:
    """One axis of a tensor of this rank, which is at least 1."""
    return st.integers(-rank if negative else 0, rank - 1)


@st.composite
def axes(draw: DrawFn, rank: int, negative: bool = True, min_count: int = 1) -> list[int]:
    """Distinct axes in any order. A scalar has none."""
    if not rank:
        return []
    chosen = draw(st.lists(axis(rank, False), min_size=min_count, max_size=rank, unique=True))
    return [a - rank if negative and draw(st.booleans()) else a for a in chosen]


def optional_attributes(**strategies: st.SearchStrategy[Any]) -> st.SearchStrategy[dict[str, Any]]:
    """Attributes, each of which may be left to its default."""
    return st.fixed_dictionaries({}, optional=strategies)


def special_values(dtype: str) -> NDArray[Any]:
    """The values of `dtype` at which implementations tend to differ."""
    numpy_dtype = dtypes.to_numpy(dtype)
    if not dtypes.is_float(dtype):
        least, greatest = dtypes.integer_range(dtype)
        # Past 2**24 and 2**53, an integer does not survive a trip through float32 or float64.
        values = (0, 1, -1, least, least + 1, greatest - 1, greatest, 2**24 + 1, 2**53 + 1)
        return np.array([v for v in values if least <= v <= greatest], numpy_dtype)
    limits = ml_dtypes.finfo(numpy_dtype)
    extremes = (float(limits.max), float(limits.smallest_normal))
    magnitudes = np.array([0.0, 0.5, 1.0, 1.5, 2.5, 1e-4, 20.0, 100.0, *extremes, np.inf])
    with np.errstate(all="ignore"):
        return np.array([*magnitudes, *-magnitudes, np.nan]).astype(numpy_dtype)


def _floats(rng: np.random.Generator, kind: str, shape: Shape, low: Any, high: Any) -> Any:
    if kind in ("whole", "counts"):
        first = math.ceil(low) if low is not None else min(-4, math.floor(high or 0) - 4)
        last = math.floor(high) if high is not None else max(4, first + 4)
        first = max(first, 0) if kind == "counts" else first
        if first < last:
            return rng.integers(first, last, shape, endpoint=True)
    if low is not None and high is not None:
        return rng.uniform(low, high, shape)
    values = rng.standard_normal(shape)
    if kind == "wide":
        values = values * 10 ** rng.uniform(-2, 1.5, shape)
    if low is None and high is None:
        return values
    return high - np.abs(values) if low is None else low + np.abs(values)


def _integers(rng: np.random.Generator, kind: str, shape: Shape, low: int, high: int) -> Any:
    if kind == "whole":
        centre = min(max(0, low), high)
        low, high = max(low, centre - 9), min(high, centre + 9)
    return rng.integers(low, high, shape, np.int64 if low < 0 else np.uint64, endpoint=True)


@st.composite
def arrays(
    draw: DrawFn,
    dtype: str,
    shape: Sequence[int],
    low: float | None = None,
    high: float | None = None,
    special: bool = False,
) -> NDArray[Any]:
    """An array whose elements lie in `[low, high]`, up to rounding.

    Some hold small whole numbers, on which arithmetic is exact and ties are common. Without
    bounds, floats stay within a few hundred; 8-bit integers fill their range, and wider ones
    stay within 100. With `special`, some arrays also have the `special_values` within the bounds.
    """
    shape, numpy_dtype = tuple(shape), dtypes.to_numpy(dtype)
    # The bound of a long sum is wide unless it is exact. Counts make it large as well.
    exact = ("whole", "counts", "whole") if max(shape, default=0) > 256 else ("whole",)
    kind, rng = (
        draw(st.sampled_from((*exact, "real", "wide", *["special"] * special))),
        draw(RANDOM),
    )
    if dtypes.is_float(dtype):
        limits = ml_dtypes.finfo(numpy_dtype)
        values = np.clip(_floats(rng, kind, shape, low, high), float(limits.min), float(limits.max))
    else:
        least, greatest = dtypes.integer_range(dtype)
        reach = 255 if dtypes.bits(dtype) <= 8 else 100
        first = int(low) if low is not None else min(0, int(high or 0)) - reach
        last = int(high) if high is not None else max(0, first) + reach
        values = _integers(rng, kind, shape, max(least, first), min(greatest, last))
    array = np.array(values).astype(numpy_dtype)
    if kind == "special":
        pool = special_values(dtype)
        for bound, within in ((low, np.greater_equal), (high, np.less_equal)):
            pool = pool if bound is None else pool[within(pool.astype(np.float64), bound)]
        if array.size and pool.size:
            # Few in a large array, so that a reduction over it still has finite results.
            count = int(rng.integers(1, min(array.size, 24), endpoint=True))
            array.flat[rng.integers(0, array.size, count)] = rng.choice(pool, count)
    return array


def with_outlier(draw: DrawFn, x: NDArray[Any]) -> NDArray[Any]:
    """`x`, now and then with one NaN or infinity, or an integer that a float cannot hold."""
    dtype = x.dtype.name
    outliers: Any = {"32": [2**24 + 1], "64": [2**24 + 1, 2**53 + 1]}.get(dtype[-2:])
    if dtypes.is_float(dtype):
        outliers = [np.nan, -np.inf, np.inf]
    if outliers and x.size and draw(one_in(5)):
        x.flat[draw(st.integers(0, x.size - 1))] = draw(st.sampled_from(outliers))
    return x
