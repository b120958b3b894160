"""Findings: for each cause of failure, the smallest case, and the cases that it explains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from refcomp.conformance.case import Case, assemble
from refcomp.conformance.cases.schemas import OLDEST_OPSET
from refcomp.conformance.causes import Cause
from refcomp.conformance.judging.reference import Reference
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.conformance.results import Result
from refcomp.conformance.shrinking import Shrinker
from refcomp.conformance.suite import Suite
from refcomp.conformance.trials import Subject
from refcomp.errors import RefcompError
from refcomp.graph.ir import Node
from refcomp.graph.values import tensors_in

_MOST_SHRINKS = 6  # for one kind of failure; the last stands for all that remain
_WIDE_VALUES = {"float64": 0.1, "int64": 2**62 + 1, "uint64": 2**62 + 1}


@dataclass(eq=False)
class Finding:
    """The smallest `case` of a `cause`, and the ids of the `cases` that have it."""

    cause: Cause
    case: Case
    outcome: Outcome
    reference: Reference | None
    cases: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, subject: Subject, shrinker: Shrinker) -> "Finding":
        try:
            reference = subject.reference(shrinker.case)
        except RefcompError:  # a crash is a crash all the same
            reference = None
        case, outcome = shrinker.case, shrinker.outcome
        return cls(Cause.of(case, outcome), case, outcome, reference)

    @property
    def id(self) -> str:
        """The name of its folder."""
        operators = re.sub(r"[^A-Za-z0-9-]", "_", "-".join(self.cause.ops[:4]))[:100]
        return f"{operators}-{self.outcome.verdict}-{self.case.digest}"


def shrunk(subject: Subject, suite: Suite, failure: Result, seconds: float) -> Finding:
    """The finding of one failing case."""
    assert failure.cause is not None
    address = failure.address
    outcome = Outcome(failure.verdict, failure.message, failure.cause.symptom)
    shrinker = Shrinker(subject, suite.case(address), outcome, seconds)
    shrinker.fewest_nodes()
    drawn_whole = address.source == "nodes" or len(shrinker.case.model.graph.node) > 1
    if address.source != "standard" and drawn_whole and outcome.verdict != "timeout":
        shrinker.redraw(*suite.recipe(address))
    shrinker.minimize()
    return Finding.of(subject, shrinker)


def investigate(
    subject: Subject, suite: Suite, seconds: float, failures: Sequence[Result]
) -> list[Finding]:
    """The findings behind failures of one kind. Only those that none explains are shrunk."""
    findings: list[Finding] = []
    shrinks = 0
    causes = {failure.id: failure.cause for failure in failures if failure.cause}
    for failure in sorted(failures, key=lambda f: (len(causes[f.id].traits), f.size, f.id)):
        cause = causes[failure.id]
        finding = next((f for f in findings if f.cause.explains(cause)), None)
        if finding is None and shrinks < (_MOST_SHRINKS if seconds else 1):
            shrinks += 1
            findings.append(shrunk(subject, suite, failure, seconds))
        (finding or findings[-1]).cases.append(failure.id)
    return findings


def under_their_dtypes(subject: Subject, findings: Sequence[Finding]) -> list[Finding]:
    """With one finding for a dtype that even Identity narrows, not one for each operator."""
    kept = list(findings)
    for dtype, value in _WIDE_VALUES.items():
        if not (explained := [finding for finding in kept if _needs_the_width(finding, dtype)]):
            continue
        node = Node("Identity", ("x",), ("y",), OLDEST_OPSET)
        case = assemble([node], ["y"], {"x": np.array([value], dtype)}, (), dtype)
        if (outcome := subject.trial(case)).symptom == "values":
            cases = [name for finding in explained for name in finding.cases]
            whole = Finding(Cause.of(case, outcome), case, outcome, subject.reference(case), cases)
            kept = [whole, *(finding for finding in kept if finding not in explained)]
    return kept


def _needs_the_width(finding: Finding, dtype: str) -> bool:
    """Shrinking would have made a case float32, or its integers small, if it still failed so."""
    if finding.cause.symptom != "values" or finding.reference is None:
        return False
    arrays = tensors_in([*finding.case.operands.values(), *finding.reference.arrays])
    return any(
        x.dtype == dtype and (dtype == "float64" or (abs(x.astype(float)) >= 2**31).any())
        for x in arrays
    )


def merged(findings: Sequence[Finding]) -> list[Finding]:
    """Without the findings that a simpler one explains, in the order of their operators."""
    kept: list[Finding] = []
    for finding in sorted(findings, key=lambda f: (f.cause.kind, len(f.cause.traits), f.id)):
        if simpler := next((f for f in kept if f.cause.explains(finding.cause)), None):
            simpler.cases += finding.cases
        else:
            kept.append(finding)
    return kept
