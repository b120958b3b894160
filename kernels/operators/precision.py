"""Narrow floats: a formula of several steps is computed in float32, and rounded once."""

from refcomp.ir import dtypes
from refcomp.te import Tensor


def narrowed(x: Tensor, dtype: str) -> Tensor:
    """`x` as a `dtype`, without a stage if it is one already."""
    return x if x.dtype == dtype else x.astype(dtype)


def widened(x: Tensor) -> Tensor:
    """`x` in float32 if it is a narrower float, and otherwise as it is."""
    return narrowed(x, dtypes.accumulator(x.dtype))
