"""`expect`: the results that a correct compiler may give, whatever schedule it uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from refcomp.ir import dtypes
from refcomp.oracle.allowances import with_overrides
from refcomp.oracle.arithmetic import Value
from refcomp.oracle.enclosure import enclose, rounded
from refcomp.oracle.enclosure_arithmetic import Bounding
from refcomp.oracle.evaluation import as_tensors, run
from refcomp.oracle.scalars import Array
from refcomp.te.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Expectation:
    """What is known of each element of a tensor of `dtype`.

    value       the result in float64, or in an integer dtype for integers
    bound       how far from `value` a correct result can be; 0 where it is exact
    low, high   the least and the greatest result that is accepted; NaN if no number is
    nan         where NaN is accepted
    jumps       where the result depends on which side of a discontinuity an inexact value fell
    """

    dtype: str
    value: Array
    bound: Array
    low: Array
    high: Array
    nan: Array
    jumps: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor."""
        return self.value.shape

    @property
    def undecided(self) -> Array:
        """Where correct results can differ by more than rounding. The range still holds there."""
        return self.jumps | np.isinf(self.bound) | (self.nan & ~np.isnan(self.low))


def expect(
    tensors: Any,
    feeds: Mapping[Any, Any] | None = None,
    strict: bool = False,
    allowances: Mapping[str, float] | None = None,
) -> Any:
    """The `Expectation` of a tensor, or a list of them for a list. `feeds` is as for `evaluate`.

    With `strict`, no multiplication may fuse with an addition. `allowances` replaces entries of
    `ALLOWANCES`, such as `{"exp": 8}`.
    """
    wanted = as_tensors(tensors)
    values = run(wanted, feeds or {}, Bounding(with_overrides(allowances), strict))
    with np.errstate(all="ignore"):
        found = [finished(x, t.dtype, strict) for x, t in zip(values, wanted, strict=True)]
    return found[0] if isinstance(tensors, Tensor) else found


def finished(result: Value, dtype: str, strict: bool) -> Expectation:
    """What an enclosure of a tensor means for its stored elements."""
    x = enclose(result, dtype)
    if dtypes.is_float(dtype):
        x = rounded(x, dtype) if dtype == "float32" else x
        # Float64 overflows later than float32 does, and then its value says nothing.
        fitting = np.isfinite(x.value) & np.isfinite(x.magnitude) & (not strict)
        inside = np.clip(np.where(np.isnan(x.value), x.low, x.value), x.low, x.high)
        value = np.where(fitting | (np.isnan(x.value) & x.nan), x.value, inside)
        below, above = (np.where(end == value, 0, np.abs(value - end)) for end in (x.low, x.high))
        bound = np.where(
            np.isnan(x.low), 0, np.nan_to_num(np.maximum(below, above), nan=np.inf, posinf=np.inf)
        )
        low = np.where(fitting, np.minimum(x.low, value - bound), x.low)
        high = np.where(fitting, np.maximum(x.high, value + bound), x.high)
    else:
        value, low, high = x[:3]
        middle, first, last = (field.astype(np.uint64) for field in x[:3])
        bound = np.maximum(middle - first, last - middle).astype(np.float64)
    return Expectation(dtype, *np.broadcast_arrays(value, bound, low, high, x.nan, x.jumps))
