"""Findings on different operators that have one cause, such as the tail of a shared vector loop.

Two shrunk cases have one cause if they need the same, and experiment agrees: either a bare Identity
fails on their inputs too, or the operators are akin and each fails at the other's smallest shapes.
Operators that fail on any input need nothing, so nothing shows that they are one.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import onnx

from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import Case, assemble
from refcomp.conformance.findings import Finding
from refcomp.conformance.shrinking import INVALID
from refcomp.errors import RefcompError
from refcomp.graph.ir import Node
from refcomp.graph.schemas import schema_of
from refcomp.graph.values import tensors_in
from refcomp.ir import dtypes

# Each operator handles these in its own way, so faults that need them are apt to be unrelated.
_INCIDENTAL = {"NaN", "an infinity", "integers", "narrow floats", *dtypes.ALL}
_FEW = 4  # elements, with which most faults of a single operator show


def across_operators(subject: Subject, findings: Sequence[Finding]) -> list[Finding]:
    """Without each finding whose cause an earlier one has. That one takes over its cases."""

    def fails_alike(finding: Finding, variant: Callable[[], Case]) -> bool:
        try:
            case = variant()
            onnx.checker.check_model(case.model, full_check=True)
        except INVALID:
            return False
        outcome = subject.trial(case)
        return (outcome.verdict, outcome.symptom) == finding.cause.manner

    @cache
    def needs_no_operator(finding: Finding) -> bool:
        plain = assemble([_copy("x")], ["x_copy"], {"x": np.ones(1, "float32")}, (), "float32")
        on_its_inputs = fails_alike(finding, partial(_as_identity, finding.case))
        return on_its_inputs and not fails_alike(finding, lambda: plain)

    def are_one(a: Finding, b: Finding) -> bool:
        if (a.cause.manner, a.cause.traits) != (b.cause.manner, b.cause.traits):
            return False
        if a.cause.ops == b.cause.ops or not (_can_vary(a) and _can_vary(b)):
            return False
        if needs_no_operator(a) and needs_no_operator(b):
            return True
        pairs = ((a, b), (b, a))
        return _are_akin(a, b) and all(
            fails_alike(x, partial(_reshaped, x.case, y.case)) for x, y in pairs
        )

    kept: list[Finding] = []
    for finding in findings:
        if same := next((f for f in kept if are_one(f, finding)), None):
            same.cases += finding.cases
        else:
            kept.append(finding)
    return kept


def _can_vary(finding: Finding) -> bool:
    """Whether experiments are needed to know its cause, and are quick and possible."""
    if finding.cause.fingerprint or finding.cause.verdict in ("timeout", "unsupported"):
        return False
    try:
        return all(isinstance(x, np.ndarray) for x in finding.case.operands.values())
    except RefcompError:
        return False


def _copy(name: str, opset: int = 13) -> Node:
    return Node("Identity", (name,), (f"{name}_copy",), opset)


def _as_identity(case: Case) -> Case:
    nodes = [_copy(name, case.opset) for name in case.inputs or case.operands]
    outputs = [node.outputs[0] for node in nodes]
    return assemble(nodes, outputs, case.operands, case.graph.initializers, case.dtype, case.later)


def _are_akin(a: Finding, b: Finding) -> bool:
    """Single nodes that need something, of a family such as the reductions or the pools."""
    if not all(
        len(f.case.model.graph.node) == 1 and f.reference and _has_a_need(f) for f in (a, b)
    ):
        return False
    schemas = [schema_of(f.case.graph.nodes[0]) for f in (a, b)]
    first, second = (set(schema.attributes if schema else ()) for schema in schemas)
    return first == second or len(first & second) > 3 or not set(a.cause.traits) - _INCIDENTAL


def _has_a_need(finding: Finding) -> bool:
    arrays = list(tensors_in(finding.case.operands.values()))
    broadcasts = len({x.shape for x in arrays if x.dtype == arrays[0].dtype}) > 1
    large = any(x.size > _FEW for x in arrays)
    return broadcasts or large or bool(set(finding.cause.traits) - _INCIDENTAL)


def _reshaped(case: Case, other: Case) -> Case:
    """A case of one node, with its own values in the shapes of another's operands."""
    (node,), (model,) = case.graph.nodes, other.graph.nodes
    shapes = [np.shape(other.operands[name]) for name in model.reads] or [()]
    shapes = shapes if len(shapes) == len(node.reads) else shapes[:1] * len(node.reads)
    pairs = list(zip(node.reads, shapes, strict=True))
    first, *later = (
        {name: np.resize(call[name], shape) for name, shape in pairs if name in call}
        for call in (case.operands, *case.later)
    )
    outputs = [port.name for port in case.graph.outputs]
    return assemble([node], outputs, first, case.graph.initializers, case.dtype, later)
