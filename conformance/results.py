"""Running one case of a suite, and the record of how it went."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import Case
from refcomp.conformance.causes import Cause, operators_in
from refcomp.conformance.judging.verdicts import VERDICTS, Outcome, Verdict
from refcomp.conformance.messages import fingerprint, symptom_of
from refcomp.conformance.narrowed_dtypes import narrowing_behind
from refcomp.conformance.shrinking import Shrinker, size_of
from refcomp.conformance.suite import Address, Suite
from refcomp.runtime.formats.documents import listed, typed


@dataclass(frozen=True)
class CaseResult:
    """The verdict on a case. A failure has a `cause`, which names only the operators to blame."""

    id: str
    address: Address
    ops: tuple[str, ...]
    opset: int
    dtype: str
    size: int
    verdict: Verdict
    message: str = ""
    cause: Cause | None = None

    @classmethod
    def of(cls, address: Address, case: Case, outcome: Outcome, culprit: Case) -> "CaseResult":
        return cls(
            case_id(address, case),
            *(address, operators_in(case), case.opset, case.dtype, size_of(culprit)[1]),
            *(outcome.verdict, outcome.message),
            Cause.of(culprit, outcome) if outcome.failed else None,
        )

    @property
    def outcome(self) -> Outcome:
        """As much of it as is recorded."""
        marks = (self.cause.symptom, self.cause.fingerprint) if self.cause else ()
        return Outcome(self.verdict, self.message, *marks)

    def as_lost(self) -> "CaseResult":
        """This refusal as a failure: the back end used to run the case."""
        marks = symptom_of(self.message), (), fingerprint(self.message, self.ops)
        return replace(self, cause=Cause(self.ops, self.verdict, *marks))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, entry: Any) -> "CaseResult":
        return cls(
            typed(entry["id"], str),
            Address(*entry["address"]),
            listed(entry["ops"], str),
            *(typed(entry["opset"], int), typed(entry["dtype"], str), typed(entry["size"], int)),
            VERDICTS[VERDICTS.index(entry["verdict"])],
            typed(entry["message"], str),
            entry["cause"] and Cause.from_json(entry["cause"]),
        )


def case_id(address: Address, case: Case) -> str:
    """A name that stands for the same model and inputs in any campaign."""
    return f"{address}-{case.digest}" if address.source in ("nodes", "graphs") else str(address)


def run_case(subject: Subject, suite: Suite, address: Address, shrink_seconds: float) -> CaseResult:
    """Run a case. If a graph fails, find the nodes to blame, so that it can be grouped."""
    case = suite.case(address)
    outcome = subject.trial(case)
    shrinker = Shrinker(subject, case, outcome, shrink_seconds)
    if outcome.failed:
        shrinker.fewest_nodes()
    narrowing = narrowing_behind(subject, shrinker.case, shrinker.outcome)
    mark = (narrowing or shrinker).outcome.fingerprint
    return CaseResult.of(address, case, replace(outcome, fingerprint=mark), shrinker.case)
