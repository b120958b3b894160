"""What a campaign found, and its form as JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from refcomp.conformance.findings import Finding
from refcomp.conformance.folders import FAILURES
from refcomp.conformance.judging.verdicts import VERDICTS
from refcomp.conformance.results import Result

VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of each of the `cases`, and the `findings` behind those that failed.

    `known` has the ids of the failures that the baseline accepts.
    """

    settings: Mapping[str, Any]
    cases: Sequence[Result]
    findings: Sequence[Finding]
    known: frozenset[str]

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

    def is_known(self, finding: Finding) -> bool:
        """Whether the baseline accepts every case of a finding."""
        return self.known.issuperset(finding.cases)

    def to_json(self) -> dict[str, Any]:
        """The content of report.json."""
        findings = [
            {
                "id": finding.id,
                **asdict(finding.cause),
                "message": finding.outcome.message,
                "folder": f"{FAILURES}/{finding.id}",
                "known": self.is_known(finding),
                "cases": finding.cases,
            }
            for finding in self.findings
        ]
        return {
            "version": VERSION,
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
            message, count = " ".join(finding.outcome.message.split()), len(finding.cases)
            lines += [
                f"\n{finding.outcome.verdict}: {finding.cause} ({count} case{'s' * (count > 1)})",
                f"  {message if len(message) < 200 else f'{message[:80]} … {message[-120:]}'}",
                f"  {FAILURES}/{finding.id}/reproduce.py",
            ]
        if self.findings:
            known = len(self.findings) - len(new)
            lines += [f"\nFindings: {len(new)} new" + f", {known} in the baseline" * bool(known)]
        return "\n".join(lines)
