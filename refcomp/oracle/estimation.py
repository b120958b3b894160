"""A likely bound, for pipelines so long that the certain one says little.

A certain bound assumes that all rounding errors conspire, and grows tenfold or more with each dense
layer. So the pipeline is also run with random errors, each larger than a real one, and the spread
of those runs measures how much it really amplifies them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refcomp.ir import dtypes
from refcomp.oracle import scalars
from refcomp.oracle.allowances import ALLOWANCES
from refcomp.oracle.arithmetic import Arithmetic, Subtotal, Value
from refcomp.oracle.enclosure import format_of, ulp
from refcomp.oracle.evaluation import run
from refcomp.oracle.expectation import Expectation
from refcomp.oracle.scalars import Array
from refcomp.te.tensor import Tensor

_RUNS = 4
_MARGIN = 32  # times the largest deviation of any element in any run
_LOOSE = 4096  # a bound is, if it is over this many ULP of the tensor's largest element


class _Noisy(Arithmetic):
    """Each operation that rounds is off by a random amount, and a sum by more the longer it is."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def _shaken(self, x: Array, dtype: str, ulps: float) -> Array:
        if not dtypes.is_float(dtype):
            return x
        wide = x.astype(np.float64)
        noise = ulps * ulp(wide, dtype) * self._random.standard_normal(x.shape)
        return np.asarray(np.where(np.isfinite(wide) & (wide != 0), wide + noise, wide))

    def _rounded(self, x: Array, dtype: str, ulps: float) -> Array:
        return scalars.convert(self._shaken(x, dtype, ulps), dtype)

    def call(self, op: str, dtype: str, *operands: Value) -> Value:
        result = super().call(op, dtype, *operands)
        return self._rounded(result, dtype, 1) if op in ALLOWANCES or op == "fma" else result

    def cast(self, value: Value, source: str, target: str) -> Value:
        result = super().cast(value, source, target)
        narrower = dtypes.is_float(source) and dtypes.bits(target) < dtypes.bits(source)
        return self._rounded(result, target, 1) if narrower else result

    def extern(self, op: Any, run: Any, *inputs: Value) -> list[Value]:
        ulps = ALLOWANCES["extern"] / _MARGIN
        return [self._rounded(x, x.dtype.name, ulps) for x in run(*inputs)]

    def subtotal(self, op: str, dtype: str, terms: Value, axes: tuple[int, ...]) -> Subtotal:
        count = math.prod(terms.shape[axis] for axis in axes) if op in ("add", "mul") else 0
        found = super().subtotal(op, dtype, self._shaken(terms, dtype, count**0.5), axes)
        return self._shaken(found, dtype, count / _MARGIN + count**0.5)

    def products(
        self, dtype: str, a: Value, b: Value, shape: tuple[int, ...], kept: int
    ) -> Subtotal | None:
        count = math.prod(shape[kept:])
        found: Any = super().products(dtype, self._shaken(a, dtype, count**0.5), b, shape, kept)
        return self._shaken(found, dtype, count / _MARGIN + count**0.5)


def perturbed(tensors: Sequence[Tensor], feeds: Mapping[Any, Any], seed: int) -> list[Array]:
    """The values of `tensors` when each operation that rounds is off by a random amount."""
    return run(tensors, feeds, _Noisy(seed))


def _is_loose(expectation: Expectation) -> bool:
    if not dtypes.is_float(expectation.dtype):
        return False
    smooth = np.isfinite(expectation.value) & ~expectation.jumps
    largest = np.abs(expectation.value).max(initial=0, where=smooth)
    limit = min(_LOOSE * 2 * format_of(expectation.dtype).unit, 0.25) * largest
    return bool((expectation.bound > limit).any(where=smooth))


def tightened(
    tensors: Sequence[Tensor], feeds: Mapping[Any, Any], expectations: Sequence[Expectation]
) -> list[Expectation]:
    """`expectations`, with each loose bound cut to a likely one. Those that jump are kept."""
    results = list(expectations)
    loose = [n for n, expectation in enumerate(results) if _is_loose(expectation)]
    if not loose:
        return results
    runs = [perturbed([tensors[n] for n in loose], feeds, seed) for seed in range(_RUNS)]
    for n, samples in zip(loose, zip(*runs, strict=True), strict=True):
        old = results[n]
        with np.errstate(all="ignore"):
            deviation = np.abs(np.stack(samples).astype(np.float64) - old.value).max(0)
            smooth = np.isfinite(deviation) & ~old.jumps
            floor = ulp(old.value, old.dtype)
            likely = _MARGIN * np.maximum(np.max(deviation, initial=0, where=smooth), floor)
            cut = smooth & (likely < old.bound)
            results[n] = replace(
                old,
                bound=np.where(cut, likely, old.bound),
                low=np.where(cut, np.maximum(old.low, old.value - likely), old.low),
                high=np.where(cut, np.minimum(old.high, old.value + likely), old.high),
                nan=old.nan & ~cut,
            )
    return results
