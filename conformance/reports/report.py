"""What a campaign found, and its form as JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from refcomp.conformance.findings import RANKS, Finding
from refcomp.conformance.judging.verdicts import VERDICTS
from refcomp.conformance.messages import shortened
from refcomp.conformance.overwrites import FAILURES
from refcomp.conformance.results import CaseResult

VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of each of the `cases`, and the `findings` behind those that failed.

    `known` has the ids of the failures that the baseline accepts. The gravest findings come first.
    A report that is not `complete` is what an interrupted campaign had so far.
    """

    settings: Mapping[str, Any]
    cases: Sequence[CaseResult]
    findings: Sequence[Finding]
    known: frozenset[str]
    complete: bool = True

    @property
    def counts(self) -> dict[str, int]:
        """How many cases got each verdict."""
        found = Counter(case.verdict for case in self.cases)
        return {verdict: found[verdict] for verdict in VERDICTS}

    @property
    def ok(self) -> bool:
        """Whether every failure is in the baseline."""
        return all(case.id in self.known for case in self.cases if case.cause)

    @property
    def title(self) -> str:
        """The back end, with its version if it has one."""
        return f"{self.settings['backend']} {self.settings['backend_version']}".strip()

    @cached_property
    def finding_of(self) -> dict[str, Finding]:
        """The finding behind each case that failed, by id."""
        return {case: finding for finding in self.findings for case in finding.cases}

    def blamed(self, case: CaseResult) -> tuple[str, ...]:
        """The operators that a case's verdict speaks of: for a failure, those left by shrinking."""
        if case.cause is None:
            return case.ops
        finding = self.finding_of.get(case.id)
        is_its_own = finding and set(finding.cause.ops) <= set(case.cause.ops)
        return finding.cause.ops if finding and is_its_own else case.cause.ops

    @cached_property
    def others(self) -> dict[Finding, list[str]]:
        """For each finding, the further operators that have its cause."""
        found = {finding: set[str]() for finding in self.findings}
        for case in self.cases:
            if finding := self.finding_of.get(case.id):
                found[finding].update(self.blamed(case))
        return {finding: sorted(ops - {*finding.cause.ops}) for finding, ops in found.items()}

    def extent(self, finding: Finding) -> str:
        """How far a finding reaches, in words."""
        count, others = len(finding.cases), self.others[finding]
        listed = ", ".join(others[:4]) + f" and {len(others) - 4} more" * (len(others) > 4)
        return f"{count} case{'s' * (count > 1)}" + f"; also {listed}" * bool(others)

    def is_known(self, finding: Finding) -> bool:
        """Whether the baseline accepts every case of a finding."""
        return self.known.issuperset(finding.cases)

    def to_json(self) -> dict[str, Any]:
        """The content of report.json."""
        findings = [
            {
                "id": finding.id,
                "rank": finding.rank,
                **asdict(finding.cause),
                "other_ops": self.others[finding],
                "message": finding.outcome.message,
                "folder": f"{FAILURES}/{finding.id}",
                "known": self.is_known(finding),
                "cases": finding.cases,
            }
            for finding in self.findings
        ]
        return {
            "version": VERSION,
            "complete": self.complete,
            "settings": self.settings,
            "counts": self.counts,
            "findings": findings,
            "cases": [case.to_json() for case in self.cases],
        }

    def __repr__(self) -> str:
        counts = ", ".join(f"{n:,} {verdict}" for verdict, n in self.counts.items() if n)
        lines = [f"{self.title}: {len(self.cases):,} cases: {counts}"]
        new = [finding for finding in self.findings if not self.is_known(finding)]
        for finding in new:
            lines += [
                f"\n{finding.rank}: {finding.cause} ({self.extent(finding)})",
                f"  {shortened(' '.join(finding.outcome.message.split()), 240)}",
                f"  {FAILURES}/{finding.id}/reproduce.py",
            ]
        if self.findings:
            known, ranks = len(self.findings) - len(new), Counter(finding.rank for finding in new)
            by_rank = ", ".join(f"{ranks[rank]} {rank}" for rank in RANKS if ranks[rank])
            counts = f"{len(new)} new" + f" ({by_rank})" * bool(new)
            lines += [f"\nFindings: {counts}" + f", {known} in the baseline" * bool(known)]
        return "\n".join(lines)
