"""Replaces each vectorized loop by statements on vectors, with a lane for each iteration.

    for j in vectorized(8):
        C[i * 8 + j] = A[i] * B[j]

    C[ramp(i * 8, 1, 8)] = broadcast(A[i], 8) * B[ramp(0, 1, 8)]

Loops inside it stay loops, and a buffer inside it gets an element for each lane. A long loop goes
a strip at a time, so the code does not grow with its extent. One whose lanes would run different
numbers of inner iterations stays serial.
"""

from collections.abc import Sequence
from dataclasses import replace

from refcomp.ir.algebra import polynomial
from refcomp.ir.algebra.polynomials import is_ring_operation
from refcomp.ir.nodes import (
    ONE,
    ZERO,
    Broadcast,
    Call,
    Checked,
    Const,
    Load,
    Node,
    Ramp,
    Select,
    Var,
)
from refcomp.ir.statements import (
    Allocate,
    Body,
    Buffer,
    For,
    Function,
    Let,
    Statement,
    Store,
    expressions,
    rewrite_statements,
    with_bodies,
    with_expressions,
)
from refcomp.ir.traversal import rewrite
from refcomp.lowering.rewrite_with_facts import renamed

MOST_LANES = 64


class _Divergent(Exception):
    """The lanes would not all do the same."""


def vectorize_loops(function: Function, vector_bytes: int) -> Function:
    def rule(loop: Statement) -> Body:
        match loop:
            case For(var, Const(start), Const(stop), body, "vectorized"):
                lanes = stop - start if stop - start <= MOST_LANES else vector_bytes // 2
                strips, rest = divmod(stop - start, max(lanes, 1))
                try:
                    if strips == 1:
                        whole = _Lanes(var, loop.start, lanes).body(body)
                    else:
                        strip = Var(var.name)
                        first = (polynomial(strip) * lanes + start).node()
                        each = _Lanes(var, first, lanes).body(body)
                        whole = (For(strip, ZERO, Const(strips), each, axis=loop.axis),)
                    tail = _Lanes(var, Const(stop - rest), rest).body(renamed(body)) if rest else ()
                except _Divergent:
                    return (replace(loop, kind="serial"),)
                return whole + tail
        return (loop,)

    return replace(function, body=rewrite_statements(function.body, rule))


class _Lanes:
    """Rewrites statements for `count` iterations at once, from `var = first`."""

    def __init__(self, var: Var, first: Node, count: int) -> None:
        self.count = count
        self.done: dict[Node, Node] = {var: Ramp(first, ONE, count) if count > 1 else first}
        self.widened: dict[Buffer, Buffer] = {}

    def body(self, body: Body) -> Body:
        return tuple(map(self._statement, body))

    def _statement(self, statement: Statement) -> Statement:
        statement = with_expressions(statement, lambda node: rewrite(node, self._rule, self.done))
        varies = any(node.lanes > 1 for node in expressions(statement))
        match statement:
            case Allocate(buffer) if self.count > 1:
                self.widened[buffer] = replace(buffer, extents=(*buffer.extents, Const(self.count)))
                return Allocate(self.widened[buffer])
            case Let(var, value) if varies:
                vector = self.done[var] = Var(var.name, var.dtype, self.count)
                return Let(vector, value)
            case Store(buffer, (index,), value, mask):
                buffer, index = self._place(buffer, index)
                if index.lanes > 1:
                    return Store(buffer, (index,), self._spread(value), mask)
        if varies:
            raise _Divergent
        return with_bodies(statement, self.body)

    def _spread(self, node: Node) -> Node:
        return node if node.lanes > 1 else Broadcast(node, self.count)

    def _place(self, buffer: Buffer, index: Node) -> tuple[Buffer, Node]:
        if buffer not in self.widened:
            return buffer, index
        scaled = self._rule(Call("mul", index, Const(self.count)))
        return self.widened[buffer], self._rule(Call("add", scaled, Ramp(ZERO, ONE, self.count)))

    def _rule(self, node: Node) -> Node:
        """Mends a node whose children have just become vectors."""
        match node:
            case Load(source, (index,)):
                source, index = self._place(source, index)
                return Load(source, [self._spread(index) if node.lanes > 1 else index], node.mask)
            case _ if node.lanes == 1:
                return node
            case Select(condition, if_true, if_false):
                return Select(condition, self._spread(if_true), self._spread(if_false))
            case Checked(index, extent):
                return node.with_args([self._spread(index), extent, node.mask])
            case Call(op, args) if is_ring_operation(node) and (ramp := self._ramp(op, args)):
                return ramp
        return node.with_args([self._spread(arg) for arg in node.args])

    def _ramp(self, op: str, args: Sequence[Node]) -> Node | None:
        """The result of index arithmetic on ramps and scalars, if it is a ramp too."""
        if not all(isinstance(arg, Ramp) or arg.lanes == 1 for arg in args):
            return None
        bases = [arg.base if isinstance(arg, Ramp) else arg for arg in args]
        strides = [arg.stride if isinstance(arg, Ramp) else ZERO for arg in args]
        if op != "mul":
            stride = Call(op, *strides)
        elif ZERO in strides:
            stride = Call(op, *(b if s is ZERO else s for b, s in zip(bases, strides, strict=True)))
        else:
            return None
        base = Call(op, *bases)
        return Ramp(
            base if base.checks else polynomial(base).node(), polynomial(stride).node(), self.count
        )
