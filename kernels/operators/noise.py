"""The normal noise from which generative models draw, as a function of a seed and a position.

A definition has no state, so a node gives the same noise in every run and on every target. That
lets the oracle check such a model like any other.
"""

import math
from typing import Any

import numpy as np

from refcomp import te
from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.kernels.operators.operands import element_type
from refcomp.kernels.operators.reshaping import reshaped
from refcomp.kernels.registry import operator
from refcomp.kernels.static import shape_of
from refcomp.te import Expr, Tensor

_REPEATS = (
    "The noise is the same in every run. Without a seed, the name of the output chooses it.",
)


def _scrambled(bits: Expr) -> Expr:
    """One step of the SplitMix64 generator, from the state `bits`."""
    bits = bits + te.const(0x9E3779B97F4A7C15, "uint64")
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * te.const(factor, "uint64")
    return bits ^ (bits >> 31)


def _noise(sizes: Any, dtype: str, mean: float, scale: float, seed: float) -> Tensor:
    if not dtypes.is_float(dtype):
        raise ExprError(f"noise is made of floats, not {dtype}; set the attribute dtype")
    working = dtypes.accumulator(dtype)
    stream = _scrambled(te.const(int(np.float64(seed).view(np.uint64)), "uint64"))

    def element(position: Expr) -> Expr:
        # The Box-Muller transform, on two fractions of 24 bits, which a float32 holds exactly.
        bits = _scrambled(stream + position.astype("uint64"))
        u, v = (((part & 0xFFFFFF) + 1).astype(working) * 2.0**-24 for part in (bits, bits >> 32))
        normal = te.sqrt(-2 * te.log(u)) * te.cos(2 * math.pi * v)
        return (mean + scale * normal).astype(dtype)

    return reshaped(te.compute((math.prod(sizes),), element, name="noise"), sizes)


@operator("RandomNormal", unspecified=_REPEATS)
def random_normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0
) -> Tensor:
    return _noise(shape, element_type(dtype), mean, scale, seed)


@operator("RandomNormalLike", unspecified=_REPEATS)
def random_normal_like(
    x: Tensor, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0
) -> Tensor:
    return _noise(shape_of(x), x.dtype if dtype is None else element_type(dtype), mean, scale, seed)
