"""What is expected of a case, and the verdict on what a back end gave for it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from refcomp.conformance.case import Case, Published, single_calls
from refcomp.conformance.judging.accuracy import is_only_inaccurate
from refcomp.conformance.judging.precision import FULL, Precision
from refcomp.conformance.judging.reference import CaseReference, bound_case
from refcomp.conformance.judging.slack import Tolerances
from refcomp.errors import RefcompError
from refcomp.graph.values import Value, map_tensors, tensors_in
from refcomp.ir import dtypes
from refcomp.oracle import Expectation, compare
from refcomp.oracle.enclosure import enclose, format_of, unknown
from refcomp.oracle.expectation import finished
from refcomp.oracle.scalars import Array

Verdict = Literal["pass", "mismatch", "crash", "timeout", "unsupported", "undecided"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
FAILURES: tuple[Verdict, ...] = ("mismatch", "crash", "timeout")

# The random operators. A lossy image format does not fix the pixels of a decoder either.
_UNFIXED = ("Random", "Bernoulli", "Multinomial", "Dropout", "ImageDecoder")


class Evidence(NamedTuple):
    """The output that differs: what the back end gave, one right answer, and the bounds."""

    name: str
    got: Array
    right: Array
    expected: Expectation


@dataclass(frozen=True)
class Outcome:
    """A `verdict`, and a `message` that explains it. Like failures have the same `symptom`."""

    verdict: Verdict
    message: str = ""
    symptom: str = ""
    fingerprint: str = field(default="", repr=False)  # if any, it names the cause on any operator
    evidence: Evidence | None = field(default=None, compare=False, repr=False)

    @property
    def failed(self) -> bool:
        """Whether the back end is at fault: a mismatch, a crash or a timeout."""
        return self.verdict in FAILURES


def reference_for(case: Case, tolerances: Tolerances) -> CaseReference:
    """The oracle's bounds. One of ONNX's own cases may also give the outputs that ONNX lists."""
    if case.later:
        first, *later = (reference_for(call, tolerances) for call in single_calls(case))
        return replace(first, later=later)
    if case.published is None:
        return _checked_against_declaration(case, bound_case(case, tolerances))
    unfixed = any(name.startswith(_UNFIXED) for name in case.ops)
    try:
        reference = bound_case(case, tolerances)
    except RefcompError:
        return published_reference(case.published, lambda dtype: unfixed, tolerances.precision)
    ours, theirs = list(tensors_in(reference.arrays)), list(tensors_in(case.published.outputs))
    forms = [[(x.dtype, x.shape) for x in arrays] for arrays in (ours, theirs)]
    if reference.open_shapes or forms[0] != forms[1]:
        return published_reference(case.published, lambda dtype: False, tolerances.precision)
    listed = iter(theirs)
    expected = map_tensors(lambda found: _including(found, next(listed)), reference.expected)
    return replace(reference, expected=expected)


def _checked_against_declaration(case: Case, reference: CaseReference) -> CaseReference:
    """Where ONNX's shape inference contradicts the text, a back end may follow either."""
    for port, array in zip(case.graph.outputs, reference.arrays, strict=True):
        declared = port.type and port.type.fixed_shape
        if declared is not None and isinstance(array, np.ndarray) and declared != array.shape:
            reason = f"ONNX infers the shape {declared}, where its text gives {array.shape}"
            return replace(reference, open_matters=[reason], open_shapes=True)
    return reference


def _including(expected: Expectation, array: Array) -> Expectation:
    x = enclose(array, expected.dtype)
    low, high = np.fmin(expected.low, x.low), np.fmax(expected.high, x.high)
    return replace(expected, low=low, high=high, nan=expected.nan | x.nan)


def published_reference(
    published: Published, is_open: Callable[[str], bool], precision: Precision = FULL
) -> CaseReference:
    """Given outputs, each with a tolerance relative to its largest element.

    One whose dtype `is_open` may hold any values.
    """

    def expectation(array: Array) -> Any:
        if (dtype := array.dtype.name) not in dtypes.ALL:
            return array
        x = enclose(array, dtype)
        if dtypes.is_float(dtype):
            size = np.nan_to_num(np.abs(x.value), posinf=0)
            relative = max(published.rtol, 8 * format_of(precision.computed_in(dtype)).unit)
            error = published.atol + relative * size.max(initial=0)
            x = x._replace(low=x.low - error, high=x.high + error)
        return finished(unknown(x, np.asarray(is_open(dtype)), dtype), dtype, False)

    with np.errstate(all="ignore"):
        expected = map_tensors(expectation, list(published.outputs))
    return CaseReference(
        expected, list(published.outputs), ["the values are not fixed"], precision=precision
    )


def judge(outputs: Sequence[Value], reference: CaseReference, names: Sequence[str]) -> Outcome:
    """The verdict on the outputs of a back end."""
    if len(outputs) != len(names):
        return Outcome("mismatch", f"there are {len(outputs)} outputs, not {len(names)}", "form")
    found = [
        outcome
        for triple in zip(outputs, reference.expected, reference.arrays, names, strict=True)
        for outcome in _differences(reference.precision, *triple)
    ]
    failures = [outcome for outcome in found if outcome.failed]
    if failures and not reference.open_shapes:
        return min(failures, key=lambda outcome: outcome.symptom == "accuracy")
    if not found:
        return Outcome("pass")
    return Outcome(
        "undecided", "; ".join(dict.fromkeys(reference.open_matters)) or found[0].message
    )


def _differences(
    precision: Precision, actual: Value, expected: Value, ours: Value, name: str
) -> Iterator[Outcome]:
    if _kind(actual) != _kind(ours):
        yield Outcome("mismatch", f"{name} is {_kind(actual)}, but should be {_kind(ours)}", "form")
    elif isinstance(expected, list):
        for position, triple in enumerate(zip(actual, expected, ours, strict=True)):
            yield from _differences(precision, *triple, f"{name}[{position}]")
    elif isinstance(expected, Expectation):
        comparison = compare(actual, expected, name)
        computed_in = precision.computed_in(expected.dtype)
        if not comparison.ok:
            yield _mismatch(str(comparison), Evidence(name, actual, ours, expected), computed_in)
        elif (
            comparison.undecided
            and not _resembles(actual, ours, computed_in)[expected.undecided].all()
        ):
            yield Outcome("undecided", f"{name} depends on a value at a discontinuity")
    elif expected is not None and actual.astype(str).tolist() != expected.astype(str).tolist():
        yield Outcome("mismatch", f"{name} is {actual!r}, but should be {expected!r}", "values")


def _mismatch(message: str, evidence: Evidence, computed_in: str) -> Outcome:
    _, got, right, expected = evidence
    if got.dtype != right.dtype:
        symptom, fingerprint = "dtype", f"{right.dtype} comes back as {got.dtype}"
    elif got.shape != right.shape:
        is_boxed = (right.shape, got.shape) == ((), (1,))
        symptom, fingerprint = "shape", "a scalar comes back with one axis" * is_boxed
    else:
        is_near = is_only_inaccurate(got, expected, computed_in)
        symptom, fingerprint = "accuracy" if is_near else "values", ""
    return Outcome("mismatch", message, symptom, fingerprint, evidence)


def _kind(value: Value) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "absent" if value is None else "a tensor"


def _resembles(actual: Array, ours: Array, computed_in: str) -> Array:
    """Where a result made the same choice as refcomp did."""
    if not dtypes.is_float(ours.dtype.name):
        return np.asarray(actual == ours)
    tolerance = max(1e-5, 8 * format_of(computed_in).unit)
    with np.errstate(all="ignore"):
        pair = actual.astype(np.float64), ours.astype(np.float64)
        return np.asarray(np.isclose(*pair, tolerance, tolerance, equal_nan=True))
