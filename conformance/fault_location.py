"""`locate`: the first node or fusion of a real model at which a back end leaves the oracle."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from refcomp.conformance.backend_under_test import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Subject
from refcomp.conformance.campaign import PathLike, Progress
from refcomp.conformance.case import Case, assemble
from refcomp.conformance.findings import ranked
from refcomp.conformance.network_search import NetworkSearch
from refcomp.conformance.overwrites import keep_baseline, protect_folder
from refcomp.conformance.reports.baseline import Baseline
from refcomp.conformance.reports.report import Report
from refcomp.conformance.reports.report_files import save_report
from refcomp.conformance.shrinking import DEFAULT_SECONDS
from refcomp.driver.model import load
from refcomp.errors import UnsupportedError
from refcomp.graph.example_inputs import example_inputs
from refcomp.graph.function_operators import body_for
from refcomp.graph.input_checks import checked_feeds
from refcomp.graph.ir import Graph, Network, Node
from refcomp.graph.operator_lookup import check_support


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
    precision: str = "float32",
    supports: PathLike | None = None,
    shrink_seconds: float = DEFAULT_SECONDS,
    baseline: PathLike | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Report:
    """Find the first faulty node of a model, and save it as a small case in the folder `out`.

    Each node runs alone on the oracle's values for its inputs. If the whole model is off, each also
    runs with the nodes that feed it, which finds a faulty fusion. `model` is as for `refcomp.load`.
    Any of its `inputs` that are not given are drawn from `seed`.
    """
    subject = Subject.of(backend, timeout, memory_gb, allowances, precision, supports)
    known, complete = Baseline.load(baseline), False
    loaded = load(model)
    protect_folder(out, [supports, *subject.adapter.paths, *loaded.files])
    keep_baseline(out, baseline)
    settings = {
        "backend": subject.adapter.name,
        "backend_version": subject.version(),
        "seed": seed,
        "precision": precision,
    }
    search = NetworkSearch(subject, _whole(loaded.network, inputs or {}, seed), shrink_seconds)
    try:
        search.run(progress)
        complete = True
    finally:
        results = known.with_losses(search.results)
        findings = ranked(search.findings + search.losses(results))
        report = Report(settings, results, findings, known.accepted(results), complete)
        save_report(Path(out), report, subject)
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
