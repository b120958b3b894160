"""The value of expressions at every point of a box.

Each node is evaluated once, for the whole box, so both arms of a `Select` are. A read out of range
therefore raises nothing: it leaves a mark at the points concerned. Marks travel up with the values,
a `Select` keeps only those of the arm that it takes, and one that reaches the top is an error.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from refcomp.errors import ArgumentError, ExprError
from refcomp.ir import dtypes
from refcomp.ir.nodes import Call, Cast, Const, Load, Node, Reinterpret, Select, Var
from refcomp.ir.traversal import loads, walk
from refcomp.oracle.arithmetic import Arithmetic, Value
from refcomp.oracle.grid import Progression, advance, view
from refcomp.oracle.scalars import Array
from refcomp.te.tensor import Operation, Tensor


class EvaluationOrder:
    """The nodes beneath `roots` in order, each with the nodes that it is the last to use."""

    def __init__(self, *roots: Node) -> None:
        self.roots = roots
        self.steps: list[tuple[Node, set[Node]]] = []
        needed = set(roots)
        for node in reversed(list(walk(*roots))):
            self.steps.append((node, set(node.args) - needed))
            needed.update(node.args)
        self.steps.reverse()


@dataclass
class Scope:
    """What a definition can refer to. During a scan, only some `rows` of a tensor exist yet."""

    arithmetic: Arithmetic
    variables: Mapping[Var, Value]
    tensors: dict[Tensor, Value] = field(default_factory=dict)
    rows: dict[Tensor, tuple[int, range]] = field(default_factory=dict)  # with their dimension

    def number(self, node: Node) -> int:
        """The value of an index that depends on sizes alone."""
        if isinstance(node, Const):
            return int(node.value)
        return int(
            self.arithmetic.nominal(Environment(self, "a shape", ()).run(EvaluationOrder(node))[0])
        )

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        """The extents of `tensor`. One that comes out negative is an empty dimension."""
        return tuple(max(self.number(extent), 0) for extent in tensor.extents)

    def allocate(self, op: Operation) -> list[Value]:
        """Memory for each result of `op`."""
        return [self.arithmetic.allocate(self.shape(tensor), tensor.dtype) for tensor in op.outputs]


class Environment:
    """A box of `shape`, within the definition called `where`, and the variables bound in it."""

    def __init__(self, scope: Scope, where: str, shape: Sequence[int]) -> None:
        self.scope, self.where, self.shape = scope, where, tuple(shape)
        self.arithmetic = scope.arithmetic
        self.bound: dict[Var, Value] = {}
        self.from_data: set[Var] = set()  # the axes whose range was read from a tensor
        self._strays: list[tuple[Load, list[Array], list[range]]] = []  # mark n is the nth of these

    def value(self, found: Value) -> Value:
        """`found` as the arithmetic takes it."""
        return found.array(self.shape) if isinstance(found, Progression) else found

    def run(self, program: EvaluationOrder, active: Value = None) -> list[Value]:
        """The values of the program's roots. Reads count only at the points that are `active`."""
        values: dict[Node, Value] = {}
        marks: dict[Node, Array] = {}
        for node, dead in program.steps:
            operands = [values[arg] for arg in node.args]
            if marks and any(arg in marks for arg in node.args):
                self._inherit(node, operands, marks)
            if isinstance(node, Load):
                values[node] = self._load(node, operands[:-1], marks)
            else:
                values[node] = self._apply(node, operands)
            for arg in dead:
                del values[arg]
                marks.pop(arg, None)
        for mark in marks.values():
            self._refuse(mark if active is None else mark * self.arithmetic.nominal(active))
        return [self.value(values[root]) for root in program.roots]

    def _apply(self, node: Node, operands: list[Value]) -> Value:
        arithmetic = self.arithmetic
        match node:
            case Var():
                return self._variable(node)
            case Const(value) if node.dtype == dtypes.INDEX:
                return Progression(value, {})
            case Const(value):
                return np.array(value, dtypes.to_numpy(node.dtype))
            case Call(op, args):
                linear = all(isinstance(x, Progression) for x in operands) and advance(op, operands)
                return linear or arithmetic.call(op, args[0].dtype, *map(self.value, operands))
            case Cast(source):
                return arithmetic.cast(self.value(operands[0]), source.dtype, node.dtype)
            case Reinterpret(source):
                return arithmetic.reinterpret(operands[0], source.dtype, node.dtype)
            case Select():
                return arithmetic.select(node.dtype, *map(self.value, operands))
        raise ExprError(f"{self.where} uses {node}, which belongs in loop IR, not in a definition")

    def _variable(self, var: Var) -> Value:
        found = self.bound.get(var, self.scope.variables.get(var))
        if found is None:
            raise ArgumentError(
                f"{self.where} uses {var.name}, which the shape of no input determines; "
                f"feed it a value: {{{var.name}: ...}}"
            )
        return found

    def _load(self, load: Load, indices: list[Value], marks: dict[Node, Array]) -> Value:
        arithmetic, source = self.arithmetic, self.scope.tensors[load.source]
        allowed = [range(extent) for extent in source.shape]
        if load.source in self.scope.rows:
            time, allowed[time] = self.scope.rows[load.source]
        if all(
            isinstance(index, Progression) and index.within(limits, self.shape)
            for index, limits in zip(indices, allowed, strict=True)
        ):
            return arithmetic.move(source, lambda array: view(array, indices, self.shape))
        indices = [self.value(index) for index in indices]
        wanted = [arithmetic.nominal(index) for index in indices]
        outside: Any = False
        for index, limits in zip(wanted, allowed, strict=True):
            outside = outside | (index < limits.start) | (index >= limits.stop)
        taken = wanted
        if outside.any():
            self._strays.append((load, wanted, allowed))
            marks[load] = np.maximum(marks.get(load, 0), outside * np.int32(len(self._strays)))
            if 0 in source.shape:
                return np.zeros((), dtypes.to_numpy(load.dtype))
            taken = [np.clip(i, 0, n - 1) for i, n in zip(wanted, source.shape, strict=True)]
        found = arithmetic.move(source, lambda array: np.asarray(array[tuple(taken)]))
        return arithmetic.gathered(found, load.dtype, indices)

    def _inherit(self, node: Node, operands: list[Value], marks: dict[Node, Array]) -> None:
        inherited = [marks.get(arg, np.int32(0)) for arg in node.args]
        if isinstance(node, Select):
            inherited[1:] = [np.where(self.arithmetic.nominal(operands[0]), *inherited[1:])]
        mark: Any = reduce(np.maximum, inherited)
        if mark.any():
            marks[node] = mark

    def _refuse(self, mark: Array) -> None:
        if not mark.any():
            return
        point = np.unravel_index(np.argmax(mark > 0), mark.shape)
        load, wanted, allowed = self._strays[int(mark[point]) - 1]
        found = [int(np.broadcast_to(index, mark.shape)[point]) for index in wanted]
        wrong = next(d for d, index in enumerate(found) if index not in allowed[d])
        source = load.source
        reason = f"its shape is {self.scope.tensors[source].shape}"
        if source in self.scope.rows and wrong == self.scope.rows[source][0]:
            rows = allowed[wrong]
            reason = f"at this step of the scan only its rows {rows.start}:{rows.stop} exist"
        index = load.indices[wrong]
        error = ArgumentError if index.reads or index.vars & self.from_data else ExprError
        reason += self.origin_of(index, point, mark.shape)
        raise error(f"{self.where} reads {source.name}{found}, out of range: {reason}")

    def origin_of(self, index: Node, point: Sequence[Any], shape: Sequence[int]) -> str:
        """A sentence that names the data from which `index` comes at `point`, if any."""
        for load in loads(index)[-1:]:
            values = self.run(EvaluationOrder(*load.indices), np.array(False))
            arrays = (np.broadcast_to(self.arithmetic.nominal(x), shape) for x in values)
            position = ", ".join(str(array[tuple(point)]) for array in arrays) or "()"
            return f". It comes from {load.source.name}[{position}]"
        return ""
