"""Tracing: from a graph and the shapes of its inputs to one graph of tensor expressions.

Each node calls its operator's definition. A function, or the branch that an If takes, is traced
in place. Most models are traced to their end in one go. Tracing stops early only at a node that
needs what is not known until the model runs: a value that decides a shape or a branch, or the
results of a loop. It can go on from that `Point` any number of times, once for each answer.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from refcomp import oracle, te
from refcomp.errors import ExprError, FormatError, RefcompError, UnsupportedError
from refcomp.graph import functions, schemas, support
from refcomp.graph.ir import Function, Graph, Node
from refcomp.graph.values import Value, map_tensors, tensors_in, traced_type
from refcomp.kernels import static
from refcomp.runtime.collector import collecting_seldom
from refcomp.te.sizes import OpenSizes
from refcomp.te.tensor import Operation, PlaceholderOp, Tensor, dependency_order

# A constant result of up to this many elements is computed at once, so that shape arithmetic
# never builds a chain. A larger one, such as a transposed weight, is left to the compiler.
_FOLDED_SIZE = 256
# The name of an extra input of a loop's body, which tells the random numbers of its turns apart.
DRAW = "<draw>"


@dataclass
class Frame:
    """A graph that is being traced: the values so far, and the position of its next node.

    `path` leads up to the labels of its nodes, through the nodes that called it.
    """

    graph: Graph
    values: dict[str, Value]
    position: int = 0
    path: str = ""

    @classmethod
    def entering(cls, graph: Graph, given: Mapping[str, Value], path: str = "") -> Frame:
        """The start of a graph, given its inputs and what it captures."""
        constants = {name: te.constant(array, name) for name, array in graph.initializers.items()}
        return cls(graph, {**constants, **given}, 0, path)

    @property
    def node(self) -> Node:
        return self.graph.nodes[self.position]

    @property
    def label(self) -> str:
        return self.path + self.node.label

    def operands(self) -> list[Value]:
        """The inputs of the next node."""
        return [self.values[name] if name else None for name in self.node.inputs]

    def advance(self, results: Sequence[Value]) -> None:
        """Take the results of the next node, and move past it."""
        names = self.node.outputs
        if len(results) < len(names):
            raise FormatError(f"{self.label} lists {len(names)} outputs, but has {len(results)}")
        self.values.update(zip(names, results, strict=False))
        self.position += 1

    def live(self) -> Frame:
        """A copy, without the values that nothing will read again."""
        last_use = self.graph.last_use | {DRAW: self.position}
        values = {k: v for k, v in self.values.items() if last_use.get(k, -1) >= self.position}
        return replace(self, values=values)


@dataclass(frozen=True)
class Point:
    """A place from which to trace: the graphs entered so far, outermost first.

    Each tensor in the frames is constant, or one of the placeholders `inputs`. `known` has the
    values found for some of those, and `answers` those for the next node's own tensors, in the
    order in which it asks.
    """

    frames: tuple[Frame, ...]
    inputs: tuple[Tensor, ...]
    known: Mapping[Tensor, NDArray[Any]] = field(default_factory=dict)
    answers: tuple[NDArray[Any], ...] = ()


@dataclass(frozen=True)
class Finish:
    """The graph is traced to its end."""

    outputs: list[Value]


@dataclass(frozen=True)
class Cut:
    """The next node must wait until `computed` is. At `rest`, `standins` hold their values."""

    computed: list[Tensor]
    standins: list[Tensor]
    rest: Point


@dataclass(frozen=True)
class Question:
    """The first node at the point needs the value of `tensor`."""

    tensor: Tensor


@dataclass(frozen=True)
class Repetition:
    """The first node at the point runs a subgraph many times: Loop, Scan or SequenceMap."""


Stop = Finish | Cut | Question | Repetition


class _Suspended(BaseException):
    """Unwinds a definition that cannot go on. No handler for errors may catch it."""

    def __init__(self, stop: Question | Repetition) -> None:
        self.stop = stop


def outermost(label: str) -> str:
    """The label of the main graph's node, from that of a node which it leads to."""
    return re.split(r"(?<=\d\)) > ", label, maxsplit=1)[0]


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Name a node in any error that is raised within."""
    try:
        yield
    except RefcompError as error:
        raise type(error)(f"{label}: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ExprError(f"{label}: its inputs or attributes do not fit it ({error!r})") from error


@collecting_seldom()
def trace(point: Point, local_functions: Mapping[str, Function]) -> Stop:
    """Trace from `point` for as long as that is possible."""
    tracer = _Tracer(point, local_functions)
    with OpenSizes(tracer.value_of, is_eager=True).active():
        return tracer.run()


class _Tracer:
    def __init__(self, point: Point, local_functions: Mapping[str, Function]) -> None:
        self._point, self._functions = point, local_functions
        self._frames = [replace(frame, values=dict(frame.values)) for frame in point.frames]
        self._varies: dict[Operation, bool] = {tensor.op: True for tensor in point.inputs}
        self._known, self._answers = dict(point.known), list(point.answers)

    def run(self) -> Stop:
        frames, moved = self._frames, False
        while True:
            frame = frames[-1]
            if frame.position < len(frame.graph.nodes):
                try:
                    with blaming(frame.label):
                        self._trace_node(frame)
                except _Suspended as suspended:
                    return self._cut() if moved else suspended.stop
            else:
                results = [frame.values[port.name] for port in frames.pop().graph.outputs]
                if not frames:
                    return Finish(results)
                frames[-1].advance(results)
            moved = True

    def value_of(self, tensor: Tensor) -> NDArray[Any]:
        if tensor not in self._known:
            self._adopt([tensor])
            if not self._varies[tensor.op]:
                self._known[tensor] = oracle.evaluate(tensor, {})
            elif self._answers and not isinstance(tensor.op, PlaceholderOp):
                self._known[tensor] = self._answers.pop(0)
            else:
                raise _Suspended(Question(tensor))
        return self._known[tensor]

    def _trace_node(self, frame: Frame) -> None:
        node, operands = frame.node, frame.operands()
        if function := self._functions.get(node.operator):
            return self._enter(functions.body_for(function, node), operands)
        schemas.check_kinds(node, [_kind(operand) for operand in operands])
        if node.operator == "If":
            taken = static.value_of(operands[0]).item()
            return self._enter(node.attributes["then_branch" if taken else "else_branch"], [])
        if node.operator in support.CONTROL_FLOW:
            raise _Suspended(Repetition())
        definition = support.definition_of(node)
        if definition is None:
            function = functions.standard_function(node, list(map(traced_type, operands)))
            return self._enter(functions.body_for(function, node), operands)
        callers, draw = [f.node for f in self._frames[:-1]], self._frames[0].values.get(DRAW)
        made = support.apply_definition(definition, node, operands, callers, draw)
        results = list(made[: len(node.outputs)])
        if len(results) < len(node.outputs):
            raise UnsupportedError(f"only its first {len(results)} outputs are implemented")
        self._adopt(list(tensors_in(results)))
        frame.advance(map_tensors(self._folded, results))

    def _enter(self, graph: Graph, operands: Sequence[Value]) -> None:
        caller = self._frames[-1]
        given = {name: caller.values[name] for name in graph.captures}
        given |= {port.name: None for port in graph.required_inputs}
        given |= {port.name: value for port, value in zip(graph.inputs, operands, strict=False)}
        self._frames.append(Frame.entering(graph, given, f"{caller.label} > "))

    def _adopt(self, tensors: Sequence[Tensor]) -> None:
        """Label the new operations behind `tensors`, and note which of them depend on an input."""
        varies, label = self._varies, self._frames[-1].label
        roots = [tensor.op for tensor in tensors if tensor.op not in varies]
        for op in dependency_order(
            roots, lambda op: [tensor for tensor in op.input_tensors if tensor.op not in varies]
        ):
            varies[op] = any(varies[tensor.op] for tensor in op.input_tensors)
            op.attrs.setdefault("node", label)

    def _folded(self, tensor: Tensor) -> Tensor:
        if self._varies[tensor.op] or isinstance(tensor.op, PlaceholderOp):
            return tensor
        small = math.prod(static.shape_of(tensor)) <= _FOLDED_SIZE
        return te.constant(self.value_of(tensor), tensor.name) if small else tensor

    def _cut(self) -> Cut:
        standins: dict[Tensor, Tensor] = {}
        inputs: dict[Tensor, None] = {}

        def stand_in(tensor: Tensor) -> Tensor:
            if not self._varies.get(tensor.op):
                return tensor
            if not isinstance(tensor.op, PlaceholderOp):
                if tensor not in standins:
                    standins[tensor] = te.placeholder(tensor.shape, tensor.dtype, tensor.name)
                tensor = standins[tensor]
            inputs[tensor] = None
            return tensor

        frames = tuple(frame.live() for frame in self._frames)
        for frame in frames:
            frame.values = {k: map_tensors(stand_in, v) for k, v in frame.values.items()}
        known = {tensor: array for tensor, array in self._known.items() if tensor in inputs}
        return Cut(list(standins), list(standins.values()), Point(frames, tuple(inputs), known))


def _kind(operand: Value) -> str | None:
    return "seq" if isinstance(operand, list) else operand and operand.dtype
