"""From a failing case to the smallest that fails in the same way.

Hypothesis goes first, for it can change shapes and attributes together and stay valid. Then the
model itself is cut down, which also works for a case that no strategy drew.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import onnx
from hypothesis import strategies as st

from refcomp.conformance import simplifications
from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import Case
from refcomp.conformance.judging.reference import CaseReference
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.conformance.seeded_examples import Enough, simplify
from refcomp.conformance.simplifications import Variant
from refcomp.errors import RefcompError
from refcomp.graph.values import tensors_in

DEFAULT_SECONDS = 20.0

_PASSES = (
    simplifications.with_fewer_calls,
    simplifications.with_fewer_nodes,
    simplifications.with_fewer_options,
    simplifications.with_smaller_shapes,
    simplifications.with_plainer_values,
)
INVALID = (
    RefcompError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,  # ONNX's, for a sequence whose dtype is not known
)
_MOST_DRAWS = 150
_SMALL_ENOUGH = 1000  # elements
_TIMEOUTS_ALLOWED = 4


def size_of(case: Case) -> tuple[int, int]:
    """How many nodes and elements a case has."""
    embedded = sum(tensor.ByteSize() // 4 for tensor in case.model.graph.initializer)
    fed = tensors_in(x for inputs in case.calls for x in inputs.values())
    return len(case.model.graph.node), embedded + sum(x.size for x in fed)


class Shrinker:
    """Holds the smallest `case` so far and its `outcome`, and works for about `seconds` in all."""

    def __init__(self, subject: Subject, case: Case, outcome: Outcome, seconds: float) -> None:
        self.case, self.outcome, self._subject = case, outcome, subject
        if seconds and outcome.verdict == "timeout":
            seconds = max(seconds, _TIMEOUTS_ALLOWED * subject.timeout)
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._tried = {case.digest}
        self._original: CaseReference | None = None

    def fewest_nodes(self) -> None:
        """Only remove calls and nodes: enough to tell what is to blame."""
        for variants in _PASSES[:2]:
            self._exhaust(variants)

    def redraw(self, strategy: st.SearchStrategy[Case], seed: str) -> None:
        """Let Hypothesis shrink the example of `seed`, which fails."""
        if len(self.case.model.graph.node) > 1:  # each draw of a graph is slow, and few are smaller
            self.minimize()
            if size_of(self.case)[1] <= _SMALL_ENOUGH:
                return
        draws, known, culprits = iter(range(_MOST_DRAWS)), {}, set(self.case.ops)

        def fails(case: Case) -> bool:
            if next(draws, None) is None:
                raise Enough
            if case.digest not in known:
                known[case.digest] = self._failure(case) if culprits <= set(case.ops) else None
            if (outcome := known[case.digest]) and size_of(case) <= size_of(self.case):
                self.case, self.outcome = case, outcome
            return outcome is not None

        simplify(strategy, seed, fails, self._seconds / 3)

    def minimize(self) -> None:
        """Apply every simplification until none helps."""
        # With other operands a Loop might never end, and the oracle has no timeout.
        passes = _PASSES[:2] if "Loop" in self.case.ops else _PASSES
        while any([self._exhaust(variants) for variants in passes]):  # noqa: C419 - run them all
            pass

    def _exhaust(self, variants: Callable[[Case], Iterator[Variant]]) -> bool:
        before = self.case
        with suppress(RefcompError):  # the oracle cannot take the case apart
            while self._in_time() and any(map(self._adopt, variants(self.case))):
                pass
        return self.case is not before

    def _in_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _adopt(self, variant: Variant) -> bool:
        if not self._in_time():
            return False
        try:
            case = variant()
            if case.digest in self._tried:
                return False
            self._tried.add(case.digest)
            onnx.checker.check_model(case.model, full_check=True)
        except INVALID:
            return False
        if outcome := self._failure(case):
            self.case, self.outcome = case, outcome
        return outcome is not None

    def _failure(self, case: Case) -> Outcome | None:
        """The outcome, if the case fails in the same way, and no less clearly."""
        try:
            reference = self._subject.reference(case)
            self._original = self._original or self._subject.reference(self.case)
        except RefcompError:
            return None
        if not _doubts(reference) <= _doubts(self._original):
            return None
        outcome = self._subject.trial(case, reference)
        same = (outcome.verdict, outcome.symptom) == (self.outcome.verdict, self.outcome.symptom)
        return outcome if same else None


def _doubts(reference: CaseReference) -> set[str]:
    """What could make a failure another one, or none at all."""
    empty = any(not x.size for call in reference.calls for x in tensors_in(call.arrays))
    matters = {matter for call in reference.calls for matter in call.open_matters}
    return {*matters, *["an empty output"] * empty}
