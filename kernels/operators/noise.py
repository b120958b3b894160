"""The random operators, as functions of a seed, a draw and a position.

A definition has no state, so a model gives the same numbers in every run and on every target. That
lets the oracle check it like any other. `draw` is a scalar that tells the turns of a loop apart.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.alignment import scalar
from refcomp.kernels.operators.cumulative import cumulative_sum
from refcomp.kernels.operators.operands import check_choice, check_rank, element_type
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed
from refcomp.kernels.registry import operator
from refcomp.te import Expr, Tensor

REPEATS = (
    "The numbers are the same in every run, and new in each turn of a loop. Without a seed, each "
    "node and each call of a function has its own.",
)


def _scrambled(bits: Expr) -> Expr:
    """One step of the SplitMix64 generator, from the state `bits`."""
    bits = bits + te.const(0x9E3779B97F4A7C15, "uint64")
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * te.const(factor, "uint64")
    return bits ^ (bits >> 31)


def _random(
    sizes: Sequence[Any], seed: float, draw: Tensor | None, formula: Callable[[Expr], Expr]
) -> Tensor:
    """`formula` of 64 random bits, for each element."""
    key = te.const(int(np.float64(seed).view(np.uint64)), "uint64")
    stream = _scrambled(key if draw is None else key ^ draw().astype("uint64"))

    def element(*index: Expr) -> Expr:
        position = te.const(0, "uint64")
        for i, size in zip(index, sizes, strict=True):
            position = position * te.const(size, "uint64") + i.astype("uint64")
        return formula(_scrambled(stream + position))

    noise: Tensor = te.compute(tuple(sizes), element, name="noise")
    return noise


def _float_type(code: int | None, like: Tensor | None = None) -> str:
    dtype = like.dtype if like is not None and code is None else element_type(code or 1)
    if not dtypes.is_float(dtype):
        raise ExprError(f"noise is made of floats, not {dtype}; set the attribute dtype")
    return dtype


def _normal(dtype: str, mean: float, scale: float) -> Callable[[Expr], Expr]:
    def formula(bits: Expr) -> Expr:
        # The Box-Muller transform, on two fractions of 24 bits, which a float32 holds exactly.
        working = dtypes.accumulator(dtype)
        u, v = (((part & 0xFFFFFF) + 1).astype(working) * 2.0**-24 for part in (bits, bits >> 32))
        return (mean + scale * (te.sqrt(-2 * te.log(u)) * te.cos(2 * math.pi * v))).astype(dtype)

    return formula


def _uniform(dtype: str, low: float = 0.0, high: float = 1.0) -> Callable[[Expr], Expr]:
    def formula(bits: Expr) -> Expr:
        # No more bits than the dtype holds, so that no fraction is rounded up to 1.
        digits = {"float64": 53, "float32": 24, "float16": 11}.get(dtype, 8)
        fraction = (bits >> (64 - digits)).astype(dtypes.accumulator(dtype)) * 2.0**-digits
        return (low + (high - low) * fraction).astype(dtype)

    return formula


def fractions(sizes: Sequence[Any], dtype: str, seed: float, draw: Tensor | None) -> Tensor:
    """Numbers from 0 up to but not including 1, in the precision that `dtype` is computed in."""
    return _random(sizes, seed, draw, _uniform(dtypes.accumulator(dtype)))


@operator("RandomNormal", unspecified=REPEATS)
def random_normal(
    *,
    shape: list[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    draw: Tensor | None = None,
) -> Tensor:
    return _random(shape, seed, draw, _normal(_float_type(dtype), mean, scale))


@operator("RandomNormalLike", unspecified=REPEATS)
def random_normal_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    draw: Tensor | None = None,
) -> Tensor:
    return _random(x.shape, seed, draw, _normal(_float_type(dtype, x), mean, scale))


@operator("RandomUniform", unspecified=REPEATS)
def random_uniform(
    *,
    shape: list[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
    draw: Tensor | None = None,
) -> Tensor:
    return _random(shape, seed, draw, _uniform(_float_type(dtype), low, high))


@operator("RandomUniformLike", unspecified=REPEATS)
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
    draw: Tensor | None = None,
) -> Tensor:
    return _random(x.shape, seed, draw, _uniform(_float_type(dtype, x), low, high))


@operator("Bernoulli", 15, REPEATS)
def bernoulli(
    x: Tensor, *, dtype: int | None = None, seed: float = 0.0, draw: Tensor | None = None
) -> Tensor:
    # As the standard's text says. Its function body gives 1 with the probability 1 - p.
    drawn = fractions(x.shape, x.dtype, seed, draw)
    result = x.dtype if dtype is None else element_type(dtype)
    return pointwise(lambda p, u: u < p, x, drawn, name="bernoulli", dtype=result)


@operator("Multinomial", 7, REPEATS)
def multinomial(
    x: Tensor,
    *,
    dtype: int = 6,
    sample_size: int = 1,
    seed: float = 0.0,
    draw: Tensor | None = None,
) -> Tensor:
    check_rank(x, "the input", 2)
    check_choice(result := element_type(dtype), ("int32", "int64"), "dtype")
    (batch, classes), logits = x.shape, narrowed(x, "float64")
    k = te.reduce_axis((0, classes), "k")
    peak = te.compute((batch,), lambda n: te.max(logits[n, k], axis=k), name="peak")
    weights = te.compute(x.shape, lambda n, c: te.exp(logits[n, c] - peak[n]), name="weights")
    totals, drawn = (
        cumulative_sum(weights, 1),
        fractions((batch, sample_size), "float64", seed, draw),
    )
    # The classes share a line in proportion to their weights. Count those that end before a point.
    c = te.reduce_axis((0, classes - 1), "c")
    chosen: Tensor = te.compute(
        drawn.shape,
        lambda n, s: te.sum(
            (totals[n, c] <= drawn[n, s] * totals[n, classes - 1]).astype(result), axis=c
        ),
        name="multinomial",
    )
    return chosen


def dropped(
    x: Tensor, ratio: Tensor | None, seed: float, draw: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Dropout as it is in training, and its mask."""
    working = dtypes.accumulator(x.dtype)
    share = 0.5 if ratio is None else narrowed(scalar(ratio, "ratio"), working)
    drawn = fractions(x.shape, x.dtype, seed, draw)
    mask = pointwise(lambda u, r: u >= r, drawn, share, name="mask", dtype="bool")
    kept = pointwise(
        lambda v, m, r: v * m.astype(working) / (1 - r), x, mask, share, name="dropout"
    )
    return kept, mask
