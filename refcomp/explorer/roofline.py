"""This machine's two limits, measured with kernels that refcomp itself compiles.

The limit on arithmetic is a tile of multiply-adds that never leaves the first cache. The limit on
memory is an update in place of as many bytes as the kernel in question has, so that both are
served by the same level of the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from refcomp import te
from refcomp.ir.dtypes import itemsize
from refcomp.lowering.entry_points import build
from refcomp.lowering.target import Target
from refcomp.runtime.aligned_arrays import aligned_empty
from refcomp.runtime.module import Module

_ROWS, _TERMS, _REPEATS = 6, 64, 2000
_LINE = 64  # float32 elements
_MOST_STREAMED = 128 << 20  # bytes


@dataclass(frozen=True)
class Roof:
    """What some threads can do at best, in a second."""

    threads: int
    flops: float
    bytes: float


def measure_roof(target: Target, dtype: str, threads: int, working_set: int) -> Roof:
    lines = max(min(working_set, _MOST_STREAMED) // (4 * _LINE * threads), 1)
    data = _ones((threads, lines, _LINE), "float32")
    seconds = _best_seconds(_streaming(target), [data, data])
    return Roof(threads, _peak(target, dtype, threads), 2 * data.nbytes / seconds)


def _best_seconds(module: Module, arguments: Sequence[Any]) -> float:
    """The least time of a call, which is the one that other processes disturbed least."""
    return module.time_evaluator(number=1, repeat=5, min_repeat_ms=2)(*arguments).min


def _ones(shape: tuple[int, ...], dtype: str) -> Any:
    array = aligned_empty(shape, np.dtype(dtype))
    array[...] = 1
    return array


@cache
def _peak(target: Target, dtype: str, threads: int) -> float:
    width = target.vector_bytes // itemsize(dtype) * target.vector_registers // 8
    A, B = te.placeholder((_TERMS, _ROWS), dtype), te.placeholder((_TERMS, width), dtype)
    again, r = te.reduce_axis((0, _REPEATS)), te.reduce_axis((0, _TERMS))
    shape = (te.var("tasks"), _ROWS, width)
    C = te.compute(shape, lambda _, i, j: te.sum(A[r, i] * B[r, j], axis=[again, r]))
    s = te.create_schedule(C.op)
    tile = s[s.cache_write(C, "local")]
    tile.compute_at(s[C], C.op.axis[0])
    tile.reorder(*tile.op.reduce_axis, *tile.op.axis)
    tile.unroll(tile.op.axis[1])
    for stage in (tile, s[C]):
        stage.vectorize(stage.op.axis[2])
    s[C].parallel(C.op.axis[0])
    shapes = [(_TERMS, _ROWS), (_TERMS, width), (threads, _ROWS, width)]
    seconds = _best_seconds(build(s, [A, B, C], target), [_ones(shape, dtype) for shape in shapes])
    return 2 * threads * _ROWS * width * _TERMS * _REPEATS / seconds


@cache
def _streaming(target: Target) -> Module:
    X = te.placeholder((te.var("tasks"), te.var("lines"), _LINE))
    Y = te.compute(X.shape, lambda task, line, lane: X[task, line, lane] + 1)
    s = te.create_schedule(Y.op)
    s[Y].parallel(Y.op.axis[0])
    s[Y].vectorize(Y.op.axis[2])
    return build(s, [X, Y], target)
