"""`locate`: the first node of a real model at which a back end leaves the oracle."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from refcomp.checking.outputs import allowed_errors
from refcomp.conformance.campaign import PathLike, Progress
from refcomp.conformance.case import Case, Published, assemble
from refcomp.conformance.causes import Cause
from refcomp.conformance.findings import Finding
from refcomp.conformance.judging.reference import Reference
from refcomp.conformance.judging.verdicts import Outcome, published_reference
from refcomp.conformance.reports.baseline import Baseline
from refcomp.conformance.reports.report import Report
from refcomp.conformance.reports.saving import save_report
from refcomp.conformance.results import Result
from refcomp.conformance.shrinking import DEFAULT_SECONDS, Shrinker
from refcomp.conformance.subgraphs import Dissection
from refcomp.conformance.suite import Address
from refcomp.conformance.trials import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Subject, printable
from refcomp.driver.model import load
from refcomp.errors import UnsupportedError
from refcomp.graph.examples import example_inputs
from refcomp.graph.feeds import checked_feeds
from refcomp.graph.functions import body_for
from refcomp.graph.ir import Graph, Network, Node
from refcomp.graph.support import check_support
from refcomp.graph.values import tensors_in
from refcomp.ir import dtypes

_NEIGHBOURS = 8  # the most nodes that a faulty fusion is expected to span


def locate(
    backend: Any,
    model: Any,
    out: PathLike,
    *,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    memory_gb: float = DEFAULT_MEMORY_GB,
    allowances: Mapping[str, float] | None = None,
    shrink_seconds: float = DEFAULT_SECONDS,
    baseline: PathLike | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Report:
    """Find the first faulty node of a model, and save it as a small case in the folder `out`.

    Each node runs alone on the oracle's values for its inputs. If the whole model is wrong, each
    also runs with the nodes just before it. `model` is as for `refcomp.load`. Any of its `inputs`
    that are not given are drawn from `seed`.
    """
    subject, known = Subject.of(backend, timeout, memory_gb, allowances), Baseline.load(baseline)
    settings = {"backend": subject.adapter.name, "backend_version": subject.version(), "seed": seed}
    search = _Search(subject, _whole(load(model).network, inputs or {}, seed), shrink_seconds)
    findings = search.run(progress)
    report = Report(settings, search.results, findings, known.accepted(search.results))
    save_report(Path(out), report, subject.adapter)
    return report


def _whole(network: Network, inputs: Mapping[str, Any], seed: int) -> Case:
    check_support(network)
    graph = network.graph
    feeds = checked_feeds(graph, example_inputs(graph, inputs, seed))
    if network.functions:
        graph = _inlined(network)
    nodes, constants = graph.nodes, graph.initializers
    made = {name for node in nodes for name in node.outputs}
    outputs = [port.name for port in graph.outputs if port.name in made]
    return assemble(
        nodes, outputs, {**constants, **feeds}, constants.keys() - feeds.keys(), "float32"
    )


def _inlined(network: Network) -> Graph:
    """The main graph, with the body of each local function in place of its call."""
    nodes: list[Node] = []

    def expand(node: Node) -> None:
        if (function := network.functions.get(node.operator)) is None:
            return nodes.append(node)
        body, prefix = body_for(function, node), f"{next(filter(None, node.outputs))}/"
        if any(inner.subgraphs for inner in body.nodes):
            raise UnsupportedError(f"{node.label} has control flow; inline it with onnx.inliner")
        names = dict(zip_longest((port.name for port in body.inputs), node.inputs, fillvalue=""))
        names |= {port.name: n for port, n in zip(body.outputs, node.outputs, strict=False) if n}
        for inner in body.nodes:
            inputs, outputs = (
                tuple(name and names.get(name, prefix + name) for name in listed)
                for listed in (inner.inputs, inner.outputs)
            )
            expand(replace(inner, inputs=inputs, outputs=outputs, name=""))

    for node in network.graph.nodes:
        expand(node)
    return replace(network.graph, nodes=tuple(nodes))


class _Search:
    def __init__(self, subject: Subject, case: Case, seconds: float) -> None:
        self._subject, self._seconds, self._whole = subject, seconds, Dissection(case)
        self._nodes = [node for node in case.graph.nodes if node.op_type != "Constant"]
        self._makers = {name: node for node in self._nodes for name in node.outputs if name}
        self.results: list[Result] = []

    def run(self, progress: Progress) -> list[Finding]:
        whole = self._whole.case
        overall = self._subject.trial(whole, self._end_to_end(whole))
        for number, node in enumerate(self._nodes):
            progress("Checking nodes", number, len(self._nodes))
            nearby = self._ancestors(node, _NEIGHBOURS) if overall.failed else []
            for nodes in [[node], nearby][: 1 + (len(nearby) > 1)]:
                case = self._whole.cut(nodes)
                if (outcome := self._subject.trial(case)).failed:
                    shrinker = Shrinker(self._subject, case, outcome, self._seconds)
                    shrinker.minimize()
                    return self._blame(node.label, case, Finding.of(self._subject, shrinker))
            self._record(node.label, case, outcome, case)
        if overall.failed:
            return self._bisect(overall)
        self._record("the whole model", whole, overall, whole)
        return []

    def _bisect(self, overall: Outcome) -> list[Finding]:
        """No small part is wrong, so find the shortest start of the model that is."""
        trials = {}

        def fails(node: Node) -> bool:
            case = self._whole.cut(self._ancestors(node, len(self._nodes)))
            reference = self._end_to_end(case)
            trials[node] = case, self._subject.trial(case, reference), reference
            return trials[node][1].failed

        if (first := bisect_left(self._nodes, True, key=fails)) < len(self._nodes):
            label, (case, outcome, reference) = self._nodes[first].label, trials[self._nodes[first]]
        else:
            label, case, outcome = "the whole model", self._whole.case, overall
            reference = self._end_to_end(case)
        return self._blame(label, case, Finding(Cause.of(case, outcome), case, outcome, reference))

    def _ancestors(self, node: Node, most: int) -> list[Node]:
        """A node and those that lead to it, the nearest first served, in the model's order."""
        found, queue = {node}, [node]
        for reader in queue:
            for maker in map(self._makers.get, reader.reads):
                if maker and maker not in found and len(found) < most:
                    found.add(maker)
                    queue.append(maker)
        return [other for other in self._nodes if other in found]

    def _end_to_end(self, case: Case) -> Reference:
        """A bound says nothing after a few dense layers. How much noise grows, a trial shows."""
        outputs = [self._whole.values[port.name] for port in case.graph.outputs]
        noise = max(allowed_errors(Network(case.graph), case.inputs, outputs))
        # An integer that comes from floats may flip on any rounding, so only its node is judged.
        floats = any(dtypes.is_float(x.dtype.name) for x in tensors_in(self._whole.values.values()))
        return published_reference(
            Published(outputs, min(noise, 1), 0),
            lambda dtype: floats and dtype not in dtypes.FLOATS,
        )

    def _record(self, label: str, case: Case, outcome: Outcome, culprit: Case) -> None:
        self.results.append(Result.of(Address("model", label), case, outcome, culprit))

    def _blame(self, label: str, case: Case, finding: Finding) -> list[Finding]:
        message = f"at {printable(label)}: {finding.outcome.message}"
        finding = replace(finding, outcome=replace(finding.outcome, message=message), cases=[label])
        self._record(label, case, finding.outcome, finding.case)
        return [finding]
