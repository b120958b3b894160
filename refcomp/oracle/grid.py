"""A box of an iteration space, in which each axis runs along a broadcast dimension of its own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refcomp.oracle.scalars import Array


class Progression(NamedTuple):
    """An index that is `base` at the box's corner and moves by `steps[d]` along dimension `d`.

    A read whose subscripts are all of this form is a view, and copies nothing.
    """

    base: int
    steps: dict[int, int]

    def scaled(self, factor: int) -> Progression:
        return Progression(self.base * factor, {d: s * factor for d, s in self.steps.items()})

    def plus(self, other: Progression) -> Progression:
        steps = self.steps | {d: s + self.steps.get(d, 0) for d, s in other.steps.items()}
        return Progression(self.base + other.base, steps)

    def within(self, allowed: range, shape: Sequence[int]) -> bool:
        """Whether every value in a box of `shape` is `allowed`."""
        least = greatest = self.base
        for dimension, step in self.steps.items():
            if step < 0:
                least += step * (shape[dimension] - 1)
            else:
                greatest += step * (shape[dimension] - 1)
        return allowed.start <= least and greatest < allowed.stop

    def array(self, shape: Sequence[int]) -> Array:
        """The values in a box of `shape`."""
        values = np.array(_wrapped(self.base), np.int64)
        for dimension, step in self.steps.items():
            along = [1] * len(shape)
            along[dimension] = -1
            values = values + (np.arange(shape[dimension]) * _wrapped(step)).reshape(along)
        return values


def _wrapped(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def advance(op: str, operands: Sequence[Progression]) -> Progression | None:
    """The result of `op`, if that is a progression too."""
    match op, operands:
        case "add", (a, b):
            return a.plus(b)
        case "sub", (a, b):
            return a.plus(b.scaled(-1))
        case "neg", (a,):
            return a.scaled(-1)
        case "mul", (a, b) if not (a.steps and b.steps):
            return b.scaled(_wrapped(a.base)) if b.steps else a.scaled(_wrapped(b.base))
    return None


def view(array: Array, indices: Sequence[Progression], shape: Sequence[int]) -> Array:
    """`array[indices]` over a box of `shape`. The indices must be in range."""
    sizes, strides = [1] * len(shape), [0] * len(shape)
    for index, stride in zip(indices, array.strides, strict=True):
        for dimension, step in index.steps.items():
            if shape[dimension] > 1:
                sizes[dimension] = shape[dimension]
                strides[dimension] += step * stride
    starts: tuple[Any, ...] = (*[slice(index.base, None) for index in indices], ...)
    corner = array[starts]
    # The array interface that as_strided goes through cannot name the narrow dtypes.
    bits = as_strided(corner.view(f"u{array.itemsize}"), sizes, strides, writeable=False)
    return bits.view(array.dtype)


def tile_shape(extents: Sequence[int], footprints: Sequence[set[int]], budget: int) -> list[int]:
    """A tile in which no footprint, a set of dimensions, spans more than `budget` points."""
    shape = list(extents)
    for footprint in footprints:
        for dimension in sorted(footprint):
            size = math.prod(shape[d] for d in footprint)
            if size > budget:
                shape[dimension] = max(1, shape[dimension] * budget // size)
    return shape


def boxes(ranges: Sequence[range], tile: Sequence[int]) -> Iterator[tuple[range, ...]]:
    """The tiles that cover the product of `ranges`, in row-major order."""
    pieces = [
        [whole[start : start + size] for start in range(0, len(whole), max(size, 1))]
        for whole, size in zip(ranges, tile, strict=True)
    ]
    return itertools.product(*pieces)
