"""Findings: for each cause of failure, the smallest case, and the cases that it explains."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import Case
from refcomp.conformance.causes import Cause
from refcomp.conformance.judging.reference import CaseReference
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.conformance.narrowed_dtypes import narrowing_behind
from refcomp.conformance.results import CaseResult
from refcomp.conformance.shrinking import Shrinker
from refcomp.conformance.suite import Suite
from refcomp.errors import RefcompError

RANKS = ("wrong value", "crash", "inaccurate", "lost support")
_MOST_SHRINKS = 6  # for one kind of failure; the last stands for all that remain


@dataclass(eq=False)
class Finding:
    """The smallest `case` of a `cause`, and the ids of the `cases` that have it."""

    cause: Cause
    case: Case
    outcome: Outcome
    reference: CaseReference | None
    cases: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, subject: Subject, case: Case, outcome: Outcome) -> "Finding":
        try:
            reference = subject.reference(case)
        except RefcompError:  # a crash is a crash all the same
            reference = None
        return cls(Cause.of(case, outcome), case, outcome, reference)

    @property
    def id(self) -> str:
        """The name of its folder."""
        operators = re.sub(r"[^A-Za-z0-9-]", "_", "-".join(self.cause.ops[:4]))[:100]
        return f"{operators}-{self.outcome.verdict}-{self.case.digest}"

    @property
    def rank(self) -> str:
        """How grave it is: one of `RANKS`, of which the first is the gravest."""
        if self.outcome.verdict == "mismatch":
            return "inaccurate" if self.outcome.symptom == "accuracy" else "wrong value"
        return "lost support" if self.outcome.verdict == "unsupported" else "crash"


def unshrunk(subject: Subject, suite: Suite, failure: CaseResult) -> Finding:
    """The finding of a case as it was run. It needs no back end."""
    return Finding.of(subject, suite.case(failure.address), failure.outcome)


def shrunk(subject: Subject, suite: Suite, failure: CaseResult, seconds: float) -> Finding:
    """The finding of one failing case."""
    if failure.verdict == "unsupported":  # a smaller case may never have been supported
        return unshrunk(subject, suite, failure)
    address, case = failure.address, suite.case(failure.address)
    outcome = failure.outcome
    if outcome.verdict == "mismatch" and (again := subject.trial(case)).verdict == "mismatch":
        outcome = again  # which has the arrays
    shrinker = Shrinker(subject, case, outcome, seconds)
    shrinker.fewest_nodes()
    if narrowing := narrowing_behind(subject, shrinker.case, shrinker.outcome):
        return Finding.of(subject, narrowing.case, narrowing.outcome)
    drawn_whole = address.source == "nodes" or len(shrinker.case.model.graph.node) > 1
    if address.source != "standard" and drawn_whole and outcome.verdict != "timeout":
        shrinker.redraw(*suite.recipe(address))
    shrinker.minimize()
    return Finding.of(subject, shrinker.case, shrinker.outcome)


def by_kind(results: Iterable[CaseResult]) -> list[list[CaseResult]]:
    """The failures, in groups that may each have one cause. The best to shrink comes first."""
    kinds = defaultdict(list)
    for result in results:
        if cause := result.cause:
            order = cause.symptom == "accuracy", len(cause.ops), len(cause.traits), result.size
            kinds[cause.kind].append((order, result.id, result))
    return [[entry[-1] for entry in sorted(kind, key=lambda e: e[:2])] for kind in kinds.values()]


def investigate(
    subject: Subject, suite: Suite, seconds: float, failures: Sequence[CaseResult]
) -> list[Finding]:
    """The findings behind failures of one kind. Only those that none explains are shrunk."""
    findings: list[Finding] = []
    for failure in failures:
        cause = failure.cause
        assert cause is not None
        finding = next((f for f in findings if f.cause.explains(cause)), None)
        most = _MOST_SHRINKS if seconds and not cause.fingerprint else 1
        if finding is None and len(findings) < most:
            findings.append(shrunk(subject, suite, failure, seconds))
        (finding or findings[-1]).cases.append(failure.id)
    return findings


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Without the findings that a simpler one explains."""
    kept: list[Finding] = []
    for finding in sorted(findings, key=lambda f: (RANKS.index(f.rank), len(f.cause.traits), f.id)):
        if simpler := next((f for f in kept if f.cause.explains(finding.cause)), None):
            simpler.cases += finding.cases
        else:
            kept.append(finding)
    return kept


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest first, and within a rank those with the most cases."""
    return sorted(findings, key=lambda f: (RANKS.index(f.rank), -len(f.cases), f.id))
