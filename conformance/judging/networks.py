"""What is expected of many nodes at once. A bound says nothing after a few dense layers.

So the oracle's outputs stand as they are, with a tolerance that a trial of rounding noise sets.
"""

from collections.abc import Mapping

import numpy as np

from refcomp.checking.outputs import allowed_errors
from refcomp.conformance.case import Case, Published
from refcomp.conformance.judging.precision import FULL, Precision
from refcomp.conformance.judging.reference import CaseReference, run_on_oracle
from refcomp.conformance.judging.verdicts import published_reference
from refcomp.graph.ir import Network
from refcomp.graph.values import Value, map_tensors, tensors_in
from refcomp.ir import dtypes
from refcomp.oracle.scalars import Array

_LEAST = 1e-4  # of an output's largest element
_LEAST_NARROW = 1 / 64  # a long sum in float16 errs about as a few steps in bfloat16 do
_MARGIN = 4


def strictest_reference(
    case: Case, values: Mapping[str, Value], precision: Precision
) -> CaseReference:
    """With the least tolerance that any network gets. `values` are the oracle's, by name."""
    return _within(_LEAST if precision == FULL else _LEAST_NARROW, case, values, precision)


def noise_reference(case: Case, values: Mapping[str, Value], precision: Precision) -> CaseReference:
    """With as much more as this network makes of rounding errors, which takes a run to find."""
    outputs = [values[port.name] for port in case.graph.outputs]
    tolerance = max(allowed_errors(Network(case.graph), case.inputs, outputs))
    if precision != FULL:
        rounded = _run_rounded(case, precision)
        errors = map(_error, tensors_in(rounded), tensors_in(outputs))
        tolerance = max(tolerance, _LEAST_NARROW, _MARGIN * max(errors, default=0))
    return _within(tolerance, case, values, precision)


def _within(
    tolerance: float, case: Case, values: Mapping[str, Value], precision: Precision
) -> CaseReference:
    outputs = [values[port.name] for port in case.graph.outputs]
    # An integer that comes from floats may flip on any rounding, so only its node is judged.
    read = tensors_in(values[name] for node in case.graph.nodes for name in node.reads)
    floats = any(dtypes.is_float(x.dtype.name) for x in read)
    is_lost = not np.isfinite(tolerance)
    return published_reference(
        Published(outputs, min(tolerance, 1), 0),
        lambda dtype: is_lost or (floats and dtype not in dtypes.FLOATS),
        precision,
    )


def _run_rounded(case: Case, precision: Precision) -> list[Value]:
    """The outputs when every tensor is rounded to the narrow type."""

    def rounded(x: Array) -> Array:
        if x.dtype != precision.wide:
            return x
        with np.errstate(over="ignore"):  # a mask of -1e30 becomes minus infinity
            return np.asarray(x.astype(dtypes.to_numpy(precision.narrow)).astype(x.dtype))

    values = {name: map_tensors(rounded, value) for name, value in case.operands.items()}
    for node in case.graph.nodes:
        values |= {name: map_tensors(rounded, x) for name, x in run_on_oracle(node, values).items()}
    return [values[port.name] for port in case.graph.outputs]


def _error(found: Array, wanted: Array) -> float:
    """The largest difference, as a share of the largest element."""
    if not dtypes.is_float(wanted.dtype.name):
        return 0.0
    if found.shape != wanted.shape:
        return np.inf
    finite = np.isfinite(wanted)
    found, wanted = found[finite].astype(np.float64), wanted[finite].astype(np.float64)
    difference = np.nan_to_num(np.abs(found - wanted), nan=np.inf, posinf=np.inf).max(initial=0)
    return float(difference and difference / max(np.abs(wanted).max(), np.finfo(np.float32).tiny))
