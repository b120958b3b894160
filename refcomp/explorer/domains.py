"""How often a statement runs, exactly, without running the program.

Its *domain* is the set of values of the loops around it for which its guards hold. Loops that no
bound or guard connects are counted apart and multiplied, so a product of 512 by 512 by 512 takes a
few thousand points to count, and not 134 million.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.ir import dtypes
from refcomp.ir.nodes import Call, Cast, Checked, Const, Node, Select, Var, conjuncts, negation
from refcomp.ir.statements import Body, For, If, Let, Statement, While
from refcomp.ir.traversal import substitute, walk
from refcomp.oracle import scalars

_MOST_POINTS = 2**22  # of one group of connected loops

Points = dict[Var, NDArray[Any]]


class Uncountable(Exception):
    """The answer depends on data, or needs too many points."""


@dataclass(frozen=True)
class Domain:
    """`known` has the value of each size, and of each `Let` so far."""

    known: Mapping[Var, Node]
    loops: tuple[For, ...] = ()
    conditions: tuple[Node, ...] = ()
    is_open_ended: bool = False  # inside a `While`

    def where(self, condition: Node) -> "Domain":
        parts = conjuncts(substitute(condition, self.known))
        return replace(self, conditions=(*self.conditions, *parts))

    def within(self, loop: For) -> "Domain":
        start, stop = (substitute(bound, self.known) for bound in (loop.start, loop.stop))
        return replace(self, loops=(*self.loops, replace(loop, start=start, stop=stop)))

    def count(self) -> int:
        """How many points it has."""
        return math.prod(group.count() for group in self._groups(()))

    def distinct(self, indices: Sequence[Node]) -> int:
        """How many different values `indices` take together."""
        indices = [substitute(index, self.known) for index in indices]
        return math.prod(group.distinct() for group in self._groups(indices))

    def first(self) -> dict[Var, int]:
        """The loops' values at its first point. It must have one."""
        groups = self._groups(())
        return {var: int(xs[0]) for group in groups for var, xs in group.points()[0].items()}

    def value(self, node: Node, point: Mapping[Var, int]) -> int:
        arrays = {var: np.asarray(value) for var, value in point.items()}
        return int(_evaluate(substitute(node, self.known), arrays))

    def _groups(self, indices: Sequence[Node]) -> list["_Group"]:
        """The loops, divided so that no bound, guard or index mentions two groups."""
        links = [{loop.var, *loop.start.vars, *loop.stop.vars} for loop in self.loops]
        links += [set(node.vars) for node in (*self.conditions, *indices) if node.vars]
        if self.is_open_ended or not set().union(*links) <= {loop.var for loop in self.loops}:
            raise Uncountable
        sets: list[set[Var]] = []
        for link in links:
            joined = link.union(*(other for other in sets if other & link))
            sets = [*(other for other in sets if not other & link), joined]
        constant = [[n for n in nodes if not n.vars] for nodes in (self.conditions, indices)]
        return [_Group([], *constant)] + [
            _Group(
                [loop for loop in self.loops if loop.var in members],
                [condition for condition in self.conditions if condition.vars & members],
                [index for index in indices if index.vars & members],
            )
            for members in sets
        ]


@dataclass(frozen=True)
class _Group:
    loops: list[For]
    conditions: list[Node]
    indices: list[Node]

    def count(self) -> int:
        if not self.loops or any(self.loops[-1].var in c.vars for c in self.conditions):
            return self.points()[1]
        points, count = replace(self, loops=self.loops[:-1]).points()
        return int(_ranges(self.loops[-1], points, count)[1].sum())

    def distinct(self) -> int:
        points, count = self.points()
        columns = [np.broadcast_to(_evaluate(index, points), count) for index in self.indices]
        if not (count and columns):
            return min(count, 1)
        columns = [column - column.min() for column in columns]
        if math.prod(shape := [int(column.max()) + 1 for column in columns]) >= 2**62:
            raise Uncountable
        return int(np.count_nonzero(np.diff(np.sort(np.ravel_multi_index(columns, shape))))) + 1

    def points(self) -> tuple[Points, int]:
        """An array of values for each loop, and their length."""
        points: Points = {}
        count = 1
        for loop in self.loops:
            starts, trips = _ranges(loop, points, count)
            if (count := int(trips.sum())) > _MOST_POINTS:
                raise Uncountable
            points = {var: np.repeat(values, trips) for var, values in points.items()}
            points[loop.var] = np.arange(count) + np.repeat(starts + trips - trips.cumsum(), trips)
        holds = np.ones(count, bool)
        for condition in self.conditions:
            holds &= _evaluate(condition, points)
        return {var: values[holds] for var, values in points.items()}, int(holds.sum())


def _ranges(loop: For, points: Points, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """At each point, where `loop` starts and how many iterations it makes."""
    start, stop = (np.broadcast_to(_evaluate(x, points), count) for x in (loop.start, loop.stop))
    return start, np.maximum(stop - start, 0)


def _evaluate(root: Node, points: Points) -> NDArray[Any]:
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk(root):
            args = [values[arg] for arg in node.args]
            match node:
                case Const(value):
                    values[node] = np.asarray(value, dtypes.to_numpy(node.dtype))
                case Var() if node in points:
                    values[node] = points[node]
                case Call(op, operands):
                    values[node] = scalars.apply(op, operands[0].dtype, *args)
                case Cast():
                    values[node] = scalars.convert(args[0], node.dtype)
                case Select():
                    values[node] = np.where(*args)
                case Checked():
                    values[node] = args[0]
                case _:
                    raise Uncountable
    return values[root]


def domains(body: Body, domain: Domain) -> Iterator[tuple[Statement, Domain]]:
    """Every statement in the order of the text, with its domain."""
    for statement in body:
        yield statement, domain
        match statement:
            case Let(var, value):
                known = {**domain.known, var: substitute(value, domain.known)}
                domain = replace(domain, known=known)
            case For(body=inner):
                yield from domains(inner, domain.within(statement))
            case While(_, inner):
                yield from domains(inner, replace(domain, is_open_ended=True))
            case If(condition, inner, orelse):
                yield from domains(inner, domain.where(condition))
                yield from domains(orelse, domain.where(negation(condition)))
