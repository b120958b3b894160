"""How far from the true result each operation may be, in units in the last place (ULP)."""

import math
from collections.abc import Mapping
from numbers import Real
from types import MappingProxyType

from refcomp.errors import ArgumentError
from refcomp.ir.operations import UNARY_MATH

# An operation on a narrow float is carried out in float32, and these count float32's ULP.
ALLOWANCES: Mapping[str, float] = MappingProxyType(
    {
        **dict.fromkeys((*UNARY_MATH, "pow", "atan2", "hypot"), 4.0),
        **dict.fromkeys(("add", "sub", "mul", "div", "sqrt", "fmod"), 0.0),  # correctly rounded
        "sum": 0.5,  # for each addition, in ULP of the largest partial sum that any order reaches
        "narrow": 0.0,  # for each rounding to a narrow float, in its own ULP; it may be skipped too
        "extern": 256.0,  # for a te.extern against its reference, in ULP of its largest result
    }
)


def with_overrides(overrides: Mapping[str, float] | None) -> Mapping[str, float]:
    """The table, with a vendor's entries in place of ours."""
    for name, ulps in (overrides or {}).items():
        if name not in ALLOWANCES:
            raise ArgumentError(f"{name!r} has no allowance; these do: {', '.join(ALLOWANCES)}")
        if not isinstance(ulps, Real) or not 0 <= float(ulps) < math.inf:
            raise ArgumentError(f"the allowance of {name} must be 0 or more ULP, not {ulps!r}")
    return {**ALLOWANCES, **(overrides or {})}
