"""Tracing: from a graph and the shapes of its inputs to one graph of tensor expressions.

Each node calls its operator's definition, and a function is traced in place. A size that is open
is a variable, and what the definitions assume of it becomes a guard: see `refcomp.te.sizes`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from refcomp import oracle, te
from refcomp.errors import ExprError, FormatError, RefcompError, UnsupportedError
from refcomp.graph import control_flow, function_operators, operator_lookup, schemas
from refcomp.graph.ir import Function, Graph, Node
from refcomp.graph.values import Value, map_tensors, tensors_in, traced_type
from refcomp.ir.constants import exact
from refcomp.ir.nodes import Const
from refcomp.kernels.size_lists import elements_of, size_list
from refcomp.te.sizes import NoExample, OpenSizes
from refcomp.te.tensor import ConstantOp, Operation, PlaceholderOp, Tensor, dependency_order

# A constant result of up to this many elements is computed at once, so that shape arithmetic
# never builds a chain. A larger one, such as a transposed weight, is left to the compiler.
_FOLDED_SIZE = 256

# All traces of a graph have the same tensors for its weights, so its plans share the packed ones.
_constants: WeakKeyDictionary[Graph, dict[str, Tensor]] = WeakKeyDictionary()

Arrays = dict[Tensor, NDArray[Any]]
Evaluate = Callable[[list[Tensor], dict[Any, Any]], list[NDArray[Any]]]


@dataclass(frozen=True)
class Frame:
    """A graph that is being traced, with the values so far.

    `callers` are the nodes that led to it. In a loop, `draw` tells the turns' random numbers apart.
    """

    values: dict[str, Value]
    callers: tuple[Node, ...] = ()
    draw: Tensor | None = None

    def label(self, node: Node) -> str:
        return " > ".join(part.label for part in (*self.callers, node))


def outermost(label: str) -> str:
    """The label of the main graph's node, from that of a node which it leads to."""
    return re.split(r"(?<=\d\)) > ", label, maxsplit=1)[0]


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Name a node in any error that is raised within, unless one that it leads to is named."""
    try:
        yield
    except RefcompError as error:
        if str(error).startswith(label):
            raise
        raise type(error)(f"{label}: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ExprError(f"{label}: its inputs or attributes do not fit it ({error!r})") from error


class Tracer:
    """One trace. `known` has the example's value of each input that has one.

    `doubted` has the labels of nodes whose guards have failed in a run. A branch or a loop that
    holds such a node is followed only the way that the example takes.
    """

    def __init__(
        self,
        local_functions: Mapping[str, Function],
        sizes: OpenSizes,
        known: Arrays,
        doubted: Collection[str] = (),
        evaluate: Evaluate = oracle.evaluate,
    ) -> None:
        self._functions, self.sizes, self.known = local_functions, sizes, WeakKeyDictionary(known)
        self.doubted, self._evaluate = doubted, evaluate
        # What each operation depends on: 0 for constants alone, 1 for sizes and 2 for data.
        self._sources: WeakKeyDictionary[Operation, int] = WeakKeyDictionary()
        self._frames: list[Frame] = []
        sizes.evaluate = lambda tensor: self.values_of([tensor])[0]

    def graph(self, graph: Graph, frame: Frame) -> list[Value]:
        """The outputs of a graph. `frame` has its inputs, and what it captures."""
        if graph not in _constants:
            _constants[graph] = {k: te.constant(x, k) for k, x in graph.initializers.items()}
        frame = replace(frame, values=_constants[graph] | frame.values)
        values, last_use = frame.values, graph.last_use
        self._frames.append(frame)
        try:
            for position, node in enumerate(graph.nodes):
                with blaming(label := frame.label(node)):
                    self.sizes.label = label
                    results = self._node(node, frame)
                if len(results) < len(node.outputs):
                    raise FormatError(
                        f"{label} lists {len(node.outputs)} outputs, but has {len(results)}"
                    )
                values.update(zip(node.outputs, results, strict=False))
                for name in (name for name in node.reads if last_use[name] == position):
                    del values[name]
        finally:
            self._frames.pop()
        return [values[port.name] for port in graph.outputs]

    def subgraph(
        self, graph: Graph, node: Node, frame: Frame, operands: Sequence[Value]
    ) -> list[Value]:
        """The outputs of a graph that `node`, which stands in `frame`, calls on `operands`."""
        given = {name: frame.values[name] for name in graph.captures}
        given |= {port.name: None for port in graph.required_inputs}
        given |= {port.name: value for port, value in zip(graph.inputs, operands, strict=False)}
        results = self.graph(graph, Frame(given, (*frame.callers, node), frame.draw))
        self.sizes.label = frame.label(node)
        return results

    def values_of(self, tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
        """Their values in the example. What later nodes will read is kept on the way."""
        known = self.known

        def missing(candidates: Sequence[Tensor]) -> list[Tensor]:
            return [tensor for tensor in candidates if tensor not in known]

        order = dependency_order(
            [t.op for t in missing(tensors)], lambda o: missing(o.input_tensors)
        )
        states = {s.op for op in order for s in getattr(op, "state_placeholder", ())}
        if unknown := [op.name for op in order if type(op) is PlaceholderOp and op not in states]:
            raise NoExample(*unknown)
        feeds: dict[Any, Any] = {
            t: known[t] for op in order for t in op.input_tensors if t in known
        }
        for var in {var for op in order for var in op.variables}:
            feeds[var.handle] = self.sizes.example(var, insist=True)  # type: ignore[attr-defined]
        made = {op for op in order if not isinstance(op, ConstantOp)}
        live = tensors_in(value for frame in self._frames for value in frame.values.values())
        wanted = list(dict.fromkeys([*missing(tensors), *(t for t in live if t.op in made)]))
        try:
            known.update(zip(wanted, self._evaluate(wanted, feeds), strict=True))
        except UnsupportedError:  # an extern with no reference, which only a run can evaluate
            if self.sizes.is_eager:
                raise
            raise NoExample from None
        return [known[tensor] for tensor in tensors]

    def given(self, array: NDArray[Any], name: str) -> Tensor:
        """A placeholder whose value is known."""
        self.known[tensor := te.placeholder(array.shape, array.dtype, name)] = array
        return tensor

    def settled(self, values: Value) -> Value:
        """Values as placeholders for their arrays, so that the tensors behind them can go."""
        arrays = iter(self.values_of(list(tensors_in([values]))))
        return map_tensors(lambda tensor: self.given(next(arrays), tensor.name), values)

    def varies_with_data(self, tensor: Tensor) -> bool:
        self.adopted(tensor)
        return self._sources[tensor.op] == 2

    def adopted(self, results: Value) -> Value:
        """New tensors, labelled with their node, and worked out now if they are short and known."""
        sources, label = self._sources, self.sizes.label
        roots = [tensor.op for tensor in tensors_in([results]) if tensor.op not in sources]
        for op in dependency_order(
            roots, lambda op: [tensor for tensor in op.input_tensors if tensor.op not in sources]
        ):
            source = max((sources[tensor.op] for tensor in op.input_tensors), default=0)
            sources[op] = 2 if type(op) is PlaceholderOp else source or int(bool(op.variables))
            if type(op) is not PlaceholderOp:
                op.attrs.setdefault("node", label)
        return map_tensors(self._folded, results)

    def _node(self, node: Node, frame: Frame) -> list[Value]:
        operands = [frame.values[name] if name else None for name in node.inputs]
        if not (function := self._functions.get(node.operator)):
            schemas.check_kinds(node, [_kind(operand) for operand in operands])
            if trace := control_flow.OPERATORS.get(node.operator):
                return self.adopted(trace(control_flow.TracedNode(self, node, frame), operands))
            if definition := operator_lookup.definition_of(node):
                return self.adopted(self._defined(definition, node, frame, operands))
            function = function_operators.standard_function(node, list(map(traced_type, operands)))
        return self.subgraph(function_operators.body_for(function, node), node, frame, operands)

    def _defined(self, definition: Any, node: Node, frame: Frame, operands: list[Value]) -> Value:
        try:
            results = operator_lookup.apply_definition(
                definition, node, operands, frame.callers, frame.draw
            )
        except Exception:
            # With fixed sizes, the next trace either succeeds or gives a message with numbers.
            for tensor in tensors_in(operands) if not self.sizes.has_learnt else ():
                is_list = self._sources.get(tensor.op) == 1
                for var in tensor.op.variables if is_list else _variables(tensor):
                    self.sizes.fix(var)
            raise
        if len(results) < len(node.outputs):
            raise UnsupportedError(f"only its first {len(results)} outputs are implemented")
        return list(results[: len(node.outputs)])

    def _folded(self, tensor: Tensor) -> Tensor:
        source = self._sources[tensor.op]
        if source == 2 or isinstance(tensor.op, PlaceholderOp) or _variables(tensor):
            return tensor
        shape = [extent.value for extent in tensor.extents if isinstance(extent, Const)]
        if source == 0:
            is_short = math.prod(shape) <= _FOLDED_SIZE
            return te.constant(oracle.evaluate(tensor), tensor.name) if is_short else tensor
        elements = [exact(element) for element in elements_of(tensor) or ()]
        if not elements or not all(elements):
            return tensor
        known = [self.sizes.normal(element) for element in elements if element]
        folded = size_list(known, shape, tensor.dtype, tensor.name)
        folded.op.attrs["node"] = self.sizes.label
        self._sources[folded.op] = int(not isinstance(folded.op, ConstantOp))
        return folded


def _variables(tensor: Tensor) -> list[Any]:
    return sorted({var for extent in tensor.extents for var in extent.vars}, key=lambda v: v.serial)


def _kind(operand: Value) -> str | None:
    return "seq" if isinstance(operand, list) else operand and operand.dtype
