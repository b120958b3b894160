"""The search of a real network for its first faulty node, or fusion of nodes.

Failure is not monotonic along the list of nodes: a fusion needs its neighbours, and a later layer
may hide its error. So each node runs alone, and then at the end of a window of the nodes that feed
it, always on the oracle's values. A window that fails loses every node that it can do without.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import Case
from refcomp.conformance.causes import Cause
from refcomp.conformance.findings import Finding, by_kind
from refcomp.conformance.judging.networks import noise_reference, strictest_reference
from refcomp.conformance.judging.precision import FULL
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.conformance.messages import printable
from refcomp.conformance.results import CaseResult
from refcomp.conformance.shrinking import Shrinker
from refcomp.conformance.subgraphs import Dissection
from refcomp.conformance.suite import Address
from refcomp.graph.ir import Node

_WINDOW = 16  # nodes that compute: a LayerNormalization in parts has 9, and attention about 12
_WIDE_WINDOW = 64
_WHOLE = "the whole model"


class NetworkSearch:
    """`results` and `findings` grow as it runs. It goes on past a node that is only inaccurate."""

    def __init__(self, subject: Subject, case: Case, seconds: float) -> None:
        self._subject, self._seconds, self._whole = subject, seconds, Dissection(case)
        self._nodes = [node for node in case.graph.nodes if node.op_type != "Constant"]
        self._makers = {name: node for node in self._nodes for name in node.outputs if name}
        self.results: list[CaseResult] = []
        self.findings: list[Finding] = []

    def run(self, progress: Callable[[str, int, int | None], None]) -> None:
        """Search until a wrong value or a crash has its finding, or nothing is left to try."""
        whole, precision = self._whole.case, self._subject.precision
        strictest = strictest_reference(whole, self._whole.values, precision)
        # A narrow precision's noise may hide a fault by the last layer.
        is_suspect = precision != FULL or self._subject.trial(whole, strictest).verdict != "pass"
        for number, node in enumerate(self._nodes):
            progress("Checking nodes", number, len(self._nodes))
            if self._alone(node) or (is_suspect and self._in_window(node, _WINDOW)):
                return
        if not (overall := self._together(whole)).failed:
            self._record(_WHOLE, whole, overall, whole)
            return
        for number, node in enumerate(self._nodes):
            progress("Checking wider windows", number, len(self._nodes))
            if self._in_window(node, _WIDE_WINDOW):
                return
        self._from_the_start(overall)

    def losses(self, results: Sequence[CaseResult]) -> list[Finding]:
        """The findings of those `results` that a baseline has marked as lost support."""
        nodes, found = {node.label: node for node in self._nodes}, []
        for first, *others in by_kind(r for r in results if r.verdict == "unsupported"):
            node = nodes.get(first.address.name)
            case = self._whole.cut([node]) if node else self._whole.case
            found.append(self._by_noise(case, first.outcome))
            found[-1].cases += [result.id for result in (first, *others)]
        return found

    def _alone(self, node: Node) -> bool:
        case = self._whole.cut([node])
        if not (outcome := self._subject.trial(case)).failed:
            self._record(node.label, case, outcome, case)
            return False
        cause = Cause.of(case, outcome)
        known = next((f for f in self.findings if f.cause.ops == cause.ops), None)
        if known and outcome.symptom == "accuracy":
            known.cases.append(self._record(node.label, case, outcome, case))
        else:
            self._blame(node.label, case, self._shrunk(case, outcome))
        return outcome.symptom != "accuracy"

    def _in_window(self, node: Node, size: int) -> bool:
        if len(nodes := self._window(node, size)) < 2:
            return False
        outcome = self._together(self._whole.cut(nodes))
        is_explained = outcome.symptom == "accuracy" and bool(self.findings)
        if outcome.failed and not is_explained:
            self._blame_fewest(nodes, outcome)
        return outcome.failed and outcome.symptom != "accuracy"

    def _from_the_start(self, overall: Outcome) -> None:
        """No window is wrong. The fault needs more nodes, or those that work out shapes."""
        if overall.symptom == "accuracy" and self.findings:
            return

        def fails(count: int) -> bool:
            return self._together(self._whole.cut(self._nodes[:count])).failed

        counts = range(1, len(self._nodes) + 1)
        if (first := bisect_left(counts, True, key=fails)) < len(counts):
            nodes = self._nodes[: counts[first]]
            return self._blame_fewest(nodes, self._together(self._whole.cut(nodes)))
        self._blame(_WHOLE, self._whole.case, self._by_noise(self._whole.case, overall))

    def _window(self, node: Node, size: int) -> list[Node]:
        """A node and the nearest that lead to it, in the model's order.

        What is known before the model runs, such as a shape, is embedded. An Identity is free.
        """
        found, queue, room = {node}, [node], size - 1
        for reader in queue:
            for name in reader.reads:
                maker = None if name in self._whole.constants else self._makers.get(name)
                if maker and maker not in found and room:
                    found.add(maker)
                    queue.append(maker)
                    room -= maker.op_type != "Identity"
        return [other for other in self._nodes if other in found]

    def _together(self, case: Case) -> Outcome:
        arguments = case, self._whole.values, self._subject.precision
        outcome = self._subject.trial(case, strictest_reference(*arguments))
        is_numeric = outcome.symptom in ("values", "accuracy")
        return self._subject.trial(case, noise_reference(*arguments)) if is_numeric else outcome

    def _blame_fewest(self, nodes: Sequence[Node], outcome: Outcome) -> None:
        """Drop runs of nodes, and then single ones, as long as the rest fail as gravely."""
        length = len(nodes) // 2
        while length:
            before = nodes
            for start in reversed(range(0, len(nodes), length)):
                if fewer := [*nodes[:start], *nodes[start + length :]]:
                    found = self._together(self._whole.cut(fewer))
                    if (found.verdict, found.symptom) == (outcome.verdict, outcome.symptom):
                        nodes, outcome = fewer, found
            length = length // 2 or int(nodes is not before)
        case = self._whole.cut(nodes)
        bounded = self._subject.trial(case) if len(nodes) <= _WINDOW else Outcome("undecided")
        finding = self._shrunk(case, bounded) if bounded.failed else self._by_noise(case, outcome)
        others = f" with the {len(nodes) - 1} before it" * (len(nodes) > 1)
        self._blame(nodes[-1].label + others, case, finding)

    def _shrunk(self, case: Case, outcome: Outcome) -> Finding:
        shrinker = Shrinker(self._subject, case, outcome, self._seconds)
        shrinker.minimize()
        return Finding.of(self._subject, shrinker.case, shrinker.outcome)

    def _by_noise(self, case: Case, outcome: Outcome) -> Finding:
        reference = noise_reference(case, self._whole.values, self._subject.precision)
        return Finding(Cause.of(case, outcome), case, outcome, reference)

    def _record(self, label: str, case: Case, outcome: Outcome, culprit: Case) -> str:
        self.results.append(CaseResult.of(Address("model", label), case, outcome, culprit))
        return self.results[-1].id

    def _blame(self, label: str, case: Case, finding: Finding) -> None:
        outcome = replace(
            finding.outcome, message=f"at {printable(label)}: {finding.outcome.message}"
        )
        cases = [self._record(label, case, outcome, finding.case)]
        self.findings.append(replace(finding, outcome=outcome, cases=cases))
