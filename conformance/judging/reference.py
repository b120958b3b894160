"""The results that a correct back end may give for a case.

The oracle runs a node at a time. Each value is an enclosure, which takes in the node's slack and
whatever the standard leaves open, and carries them on to the elements that depend on them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from refcomp import te
from refcomp.conformance.case import Case
from refcomp.conformance.judging.exactness import exact_nodes
from refcomp.conformance.judging.precision import FULL, NarrowTotals, Precision
from refcomp.conformance.judging.slack import Tolerances, coarsened, flushed, loosened, shaken
from refcomp.conformance.judging.unspecified import silences
from refcomp.conformance.judging.unspecified_shapes import shape_silence
from refcomp.conformance.judging.uses import Use
from refcomp.graph import operator_lookup, tracing
from refcomp.graph.ir import Graph, Network, Node, Port
from refcomp.graph.session import Session
from refcomp.graph.values import Value, map_tensors, tensors_in
from refcomp.oracle import evaluate
from refcomp.oracle.enclosure import Enclosure, enclose, hull, ulp, unknown
from refcomp.oracle.evaluation import run
from refcomp.oracle.expectation import finished
from refcomp.oracle.scalars import Array, convert
from refcomp.te.sizes import OpenSizes
from refcomp.te.tensor import PlaceholderOp, Tensor, dependency_order

# These may take a variance as E[x²] - E[x]², as the standard's own function bodies do.
_ONE_PASS_VARIANCE = (
    "LayerNormalization",
    "GroupNormalization",
    "InstanceNormalization",
    "SkipLayerNormalization",
    "EmbedLayerNormalization",
)
_DEFAULT_EPSILON = 1e-5


class Bounded(NamedTuple):
    """A tensor: refcomp's own `array`, and the `range` of legal ones, which may be that array."""

    array: Array
    range: Any

    @property
    def dtype(self) -> str:
        return str(self.array.dtype.name)

    @property
    def exact(self) -> bool:
        return not isinstance(self.range, Enclosure) or bool(self.range.single.all())


@dataclass
class CaseReference:
    """What is expected of a case.

    expected      an `Expectation` for each output; a list for a sequence; strings as they are
    arrays        one right answer for each output
    open_matters  why some elements may differ, where the standard is silent
    open_shapes   even the shapes may differ
    precision     the arithmetic that the bounds allow for
    later         the same for each of the case's later calls
    """

    expected: list[Value] = field(default_factory=list)
    arrays: list[Value] = field(default_factory=list)
    open_matters: list[str] = field(default_factory=list)
    open_shapes: bool = False
    later: Sequence[CaseReference] = ()
    precision: Precision = FULL

    @property
    def calls(self) -> list[CaseReference]:
        """What is expected of each call."""
        return [self, *self.later]


def run_on_oracle(node: Node, values: Mapping[str, Value]) -> dict[str, Value]:
    """The arrays that a node gives, by name, with no bounds."""
    outputs = tuple(filter(None, node.outputs))
    graph = Graph(tuple(map(Port, node.reads)), tuple(map(Port, outputs)), (node,))
    results = Session(Network(graph), "numpy").run({name: values[name] for name in node.reads})
    return dict(zip(outputs, results, strict=True))


def bound_case(case: Case, tolerances: Tolerances) -> CaseReference:
    """The oracle's reference. Raises a `RefcompError` if refcomp cannot run the case."""
    graph = case.graph
    operator_lookup.check_support(Network(graph))
    walk = _Walk(tolerances, in_graph=sum(node.op_type != "Constant" for node in graph.nodes) > 1)
    with np.errstate(all="ignore"):
        outputs = walk.graph(graph, _exactly(case.inputs))
        walk.found.expected = map_tensors(lambda x: finished(x.range, x.dtype, False), outputs)
    walk.found.arrays = _arrays(outputs)
    return walk.found


def _exactly(values: Mapping[str, Value]) -> dict[str, Value]:
    return {name: map_tensors(lambda x: Bounded(x, x), value) for name, value in values.items()}


def _arrays(value: Value) -> Value:
    return map_tensors(lambda x: x.array, value)


def _bounded(result: Any, dtype: str) -> Bounded:
    if not isinstance(result, Enclosure):
        return Bounded(result, result)
    whole = result.moved(lambda x: x)
    value = np.where(whole.single, whole.low, whole.value)
    return Bounded(convert(value, dtype), whole)


def _opened(x: Bounded, mask: Any) -> Bounded:
    mask = np.asarray(mask)
    if not mask.any():
        return x
    fits = np.broadcast_shapes(mask.shape, x.array.shape) == x.array.shape
    found = unknown(enclose(x.range, x.dtype), mask if fits else mask.any(), x.dtype)
    return Bounded(x.array, found._replace(jumps=found.jumps | mask))


def _at_its_accuracy(node: Node, operands: list[Value]) -> tuple[Node, list[Value]]:
    """A low accuracy_level allows any rounding of the first input, and not only refcomp's."""
    if node.op_type != "MatMulNBits" or (level := node.attributes.get("accuracy_level", 0)) < 2:
        return node, operands
    x, *others = operands
    exact = replace(node, attributes={**node.attributes, "accuracy_level": 0})
    return exact, [x._replace(range=coarsened(x.range, x.dtype, level)), *others]


class _Walk:
    def __init__(self, tolerances: Tolerances, in_graph: bool) -> None:
        self._exact: set[Node] = set()
        self._tolerances, self._precision = tolerances, tolerances.precision
        self.found, self._in_graph = CaseReference(precision=self._precision), in_graph

    def graph(self, graph: Graph, given: Mapping[str, Value]) -> list[Value]:
        values = {**_exactly(graph.initializers), **given}
        self._exact |= exact_nodes(graph)
        for node in graph.nodes:
            with tracing.blaming(node.label):
                values.update(zip(node.outputs, self._node(node, values), strict=False))
        return [values[port.name] for port in graph.outputs]

    def _node(self, node: Node, values: Mapping[str, Value]) -> list[Value]:
        operands: list[Value] = [values[name] if name else None for name in node.inputs]
        if node.op_type == "If":
            self._depend_on(operands)
            branch = node.attributes["then_branch" if operands[0].array.item() else "else_branch"]
            return self.graph(branch, values)
        inputs = _arrays(operands)
        slack = self._tolerances.slack(node, inputs, self._in_graph, node in self._exact)
        if operator_lookup.definition_of(node) is None:
            plain = run_on_oracle(node, {name: _arrays(values[name]) for name in node.reads})
            results = [_exactly(plain).get(name) for name in node.outputs]
        else:
            rounds = self._in_graph or node.op_type == "QuantizeLinear"
            operands = map_tensors(lambda x: self._operand(x, slack.inputs, rounds), operands)
            results = self._defined(*_at_its_accuracy(node, operands))
            if node.op_type in _ONE_PASS_VARIANCE:
                results = self._with_cancellation(node, operands, results)
        tensors = list(tensors_in(inputs))

        def relaxed(x: Bounded) -> Bounded:
            loose = loosened(x.range, x.dtype, slack, tensors, self._precision.computed_in(x.dtype))
            return x._replace(range=self._precision.narrowed(flushed(loose, x.dtype), x.dtype))

        results = self._with_overflow(node, tensors, map_tensors(relaxed, results))
        use = Use(node, inputs, _arrays(results))
        if matter := shape_silence(use):
            self.found.open_shapes = True
            self.found.open_matters.append(f"{node.op_type}: {matter}")
        for reason, masks in silences(use):
            self.found.open_matters.append(f"{node.op_type}: {reason}")
            results = list(map(_opened, results, masks))  # type: ignore[arg-type]
        return results

    def _operand(self, x: Bounded, ulps: float, rounds: bool) -> Bounded:
        rounded_to = self._precision.computed_in(x.dtype) if rounds else None
        return x._replace(
            range=self._precision.narrowed(shaken(x.range, x.dtype, ulps, rounded_to), x.dtype)
        )

    def _with_overflow(self, node: Node, inputs: list[Array], results: list[Value]) -> list[Value]:
        """Nothing is known of what comes from a number that the back end's precision lacks."""
        overflows = self._precision.overflows
        if not any(overflows(x).any() for x in (*inputs, *tensors_in(_arrays(results)))):
            return results
        self.found.open_matters.append(f"{node.op_type}: a number beyond {self._precision.narrow}")
        spoilt = any(overflows(x).any() for x in inputs)
        return map_tensors(lambda x: _opened(x, spoilt or overflows(x.array)), results)

    def _depend_on(self, operands: Sequence[Bounded]) -> None:
        """Note that a shape or a branch depends on these."""
        if not all(x.exact for x in operands):
            self.found.open_shapes = True
            self.found.open_matters.append("a shape depends on a value that is not exact")

    def _defined(self, node: Node, operands: list[Value]) -> list[Value]:
        """The results of the node's definition."""
        feeds: dict[Tensor, Bounded] = {}

        def placeholder(x: Bounded) -> Tensor:
            feeds[tensor := te.placeholder(x.array.shape, x.dtype)] = x
            return tensor

        def value_of(tensor: Tensor) -> Array:
            sources = (op for op in dependency_order([tensor.op]) if isinstance(op, PlaceholderOp))
            needed = {op.output(0): feeds[op.output(0)] for op in sources}
            self._depend_on(list(needed.values()))
            return evaluate(tensor, {source: x.array for source, x in needed.items()})

        definition = operator_lookup.definition_of(node)
        assert definition is not None
        with OpenSizes(value_of, is_eager=True).active():
            traced = operator_lookup.apply_definition(
                definition, node, map_tensors(placeholder, operands)
            )
        outputs = list(traced[: len(node.outputs)])
        wanted, allowances = list(tensors_in(outputs)), self._tolerances.functions(self._in_graph)
        arithmetic = NarrowTotals(allowances, strict=False, precision=self._precision)
        ranges = run(wanted, {tensor: x.range for tensor, x in feeds.items()}, arithmetic)
        found = {t: _bounded(x, t.dtype) for t, x in zip(wanted, ranges, strict=True)}
        return map_tensors(found.__getitem__, outputs)

    def _with_cancellation(self, node: Node, operands: list[Value], results: Any) -> list[Value]:
        """An error in the variance is one in epsilon, which is added to it."""
        squares = operands[0].array.astype(np.float64) ** 2
        error = 8 * float(ulp(np.max(squares, initial=0, where=np.isfinite(squares)), "float32"))
        epsilon = node.attributes.get("epsilon", _DEFAULT_EPSILON)
        for changed in (epsilon + error, max(epsilon - error, epsilon / 16)):
            variant = replace(node, attributes={**node.attributes, "epsilon": changed})
            results = [
                x._replace(range=hull(enclose(x.range, x.dtype), enclose(other.range, x.dtype)))
                for x, other in zip(results, self._defined(variant, operands), strict=True)
            ]
        return list(results)
