"""Solves subscripts for the axes: which points of a stage read the element `j` of a tensor.

    A[i, k]         i = j0, k = j1              and any other axis is free, to be summed over
    A[y + r]        y = j - r                   with r free
    A[2 * y + r]    y = j.outer - q             with j = 2 * j.outer + j.phase,
                    r = j.phase + 2 * q         and q free over half the range of r
    A[8 * i + k]    i = j // 8, k = j % 8       if k < 8
    A[i // 4]       i = 4 * j + r               with r free

A solution holds only where each axis lies in its range, which `conditions` say.
"""

from collections.abc import Sequence

from refcomp.ir.algebra import Facts, Polynomial, Relaxation, polynomial, simplify
from refcomp.ir.constants import likely_value
from refcomp.ir.nodes import ONE, TRUE, ZERO, Call, Const, Load, Node, Var, conjuncts
from refcomp.ir.traversal import substitute, walk
from refcomp.te.expr import IterVar

Ranges = dict[IterVar, tuple[Node, Node]]  # the start and the extent of each axis


def enclosing_box(axes: Sequence[IterVar], facts: Facts) -> tuple[Ranges, list[Node]] | None:
    """Ranges that depend on no axis, and the conditions under which a point of them counts.

    It is None if data decides a range.
    """
    relaxation, ranges = Relaxation(facts), {}
    conditions: list[Node] = []
    for axis in axes:
        start, stop = axis.start, (polynomial(axis.start) + axis.extent).node()
        if start.reads or stop.reads:
            return None
        low, high = relaxation.bounds(start)[0], relaxation.bounds(stop)[1]
        ranges[axis] = low.node(), (high - low).node()
        if not relaxation.relaxed.isdisjoint(start.vars | stop.vars):
            conditions += [Call("le", start, axis.symbol), Call("lt", axis.symbol, stop)]
        relaxation.relax(axis.symbol, start, stop)
    return ranges, conditions


def within(index: Node, extent: Node) -> list[Node]:
    return [Call("le", ZERO, index), Call("lt", index, extent)]


def _ceildiv(x: Polynomial, divisor: Node) -> Node:
    return Call("floordiv", (x + divisor - 1).node(), divisor)


class Inversion:
    """The points of the box `ranges` at which `load` reads the element that `axes` stand for.

    `axes` are those of the tensor, but that some are split in two: `phases` has the step and the
    offset of each such dimension. `free` are the axes that remain, and `unsolved` the equations
    that say nothing simple about them.
    """

    def __init__(
        self, load: Load, ranges: Ranges, conditions: Sequence[Node], facts: Facts
    ) -> None:
        self._sizes = self._assumed = facts
        self._unknowns: dict[Var, IterVar] = {}
        self._values: dict[Var, Node] = {}
        self._conditions = list(conditions)
        self.phases: dict[int, tuple[int, int]] = {}
        self.unsolved: list[Node] = []
        for axis, (start, extent) in ranges.items():
            self._values[axis.symbol] = (polynomial(self._new(axis.name, extent)) + start).node()

        extents = load.source.extents
        self._parts = [[IterVar(f"i{d}", "spatial", extent)] for d, extent in enumerate(extents)]
        equations = [(part[0].symbol, i) for part, i in zip(self._parts, load.indices, strict=True)]
        if self._divisions(*load.indices):  # a reshape is simple in terms of offsets
            sides = [Polynomial(), Polynomial()]
            for equation, extent in zip(equations, extents, strict=True):
                sides = [side * extent + x for side, x in zip(sides, equation, strict=True)]
            if not self._divisions(sides[1].node()):
                equations = [(sides[0].node(), sides[1].node())]  # type: ignore[list-item]
        while self._split_an_unknown([index for _, index in equations]):
            pass
        for element, index in sorted(equations, key=lambda equation: len(equation[1].vars)):
            if not self._solve(polynomial(element) - self._current(index)):
                self.unsolved.append(Call("eq", element, index))

        self.axes = [axis for part in self._parts for axis in part]
        self.free = list(self._unknowns.values())
        self.facts = facts
        for axis in (*self.axes, *self.free):
            self.facts = self.facts.within(axis.symbol, ZERO, axis.extent)
        parts = (part for c in self._conditions for part in conjuncts(self.solved(c)))
        self.conditions = [part for part in dict.fromkeys(parts) if part is not TRUE]

    def solved(self, node: Node) -> Node:
        """An expression of the stage, in terms of `axes` and `free`."""
        return simplify(substitute(node, self._values), self.facts)

    def _current(self, node: Node) -> Node:
        return simplify(substitute(node, self._values), self._assumed)

    def _new(self, name: str, extent: Node) -> Node:
        if (extent := simplify(extent, self._sizes)) is ONE:
            return ZERO
        axis = IterVar(name, "reduce", extent)
        self._unknowns[axis.symbol] = axis
        self._assumed = self._assumed.within(axis.symbol, ZERO, extent)
        return axis.symbol

    def _assign(self, var: Var, value: Polynomial | Node) -> None:
        found = {var: polynomial(value).node()}
        self._values = {old: substitute(x, found) for old, x in self._values.items()} | found
        self._conditions += within(var, self._unknowns.pop(var).extent)

    def _divisions(self, *indices: Node) -> list[Call]:
        nodes = walk(*map(self._current, indices), enter=lambda n: not isinstance(n, Load))
        calls = [n for n in nodes if isinstance(n, Call) and n.op in ("floordiv", "floormod")]
        return [call for call in calls if not call.vars.isdisjoint(self._unknowns)]

    def _split_an_unknown(self, indices: Sequence[Node]) -> bool:
        """Put a quotient and a remainder in place of an unknown that is divided."""
        calls = [call for call in self._divisions(*indices) if not call.reads]
        for call in sorted(calls, key=lambda call: likely_value(call.args[1])):
            x, divisor = polynomial(call.args[0]), call.args[1]
            var, offset = (x - x.constant).node(), x.constant
            if var not in self._unknowns or not divisor.vars.isdisjoint(self._unknowns):
                continue
            if isinstance(divisor, Const) and divisor.value > 0:
                offset %= divisor.value
            elif offset or not self._assumed.le(1, divisor):
                continue
            axis = self._unknowns[var]  # type: ignore[index]
            outer = self._new(
                f"{axis.name}.outer", _ceildiv(polynomial(axis.extent) + offset, divisor)
            )
            inner = self._new(f"{axis.name}.inner", divisor)
            self._assign(axis.symbol, polynomial(outer) * divisor + inner - offset)
            return True
        return False

    def _solve(self, zero: Polynomial) -> bool:
        """Use up an equation `zero == 0`, if it is linear in the unknowns."""
        slopes: dict[Var, Polynomial] = {}
        for var in self._unknowns:
            if var in zero.atoms and (parts := zero.linear_in(var)):
                slopes[var], zero = -parts[0], parts[1]
        factors = [zero.node(), *(slope.node() for slope in slopes.values())]
        if any(x.reads or not x.vars.isdisjoint(self._unknowns) for x in factors):
            return False
        falling = [var for var, slope in slopes.items() if not self._assumed.le(1, slope)]
        if not all(self._assumed.le(slopes[var], -1) for var in falling):
            return False
        for var in falling:  # counted from its other end, it rises
            axis, slope = self._unknowns[var], slopes.pop(var)
            mirror, last = self._new(axis.name, axis.extent), polynomial(axis.extent) - 1
            self._assign(var, last - mirror)
            slopes[mirror], zero = -slope, zero - slope * last  # type: ignore[index]
        self._solve_sum(slopes, zero)
        return True

    def _solve_sum(self, slopes: dict[Var, Polynomial], target: Polynomial) -> None:
        """Solve `sum(slope * var) == target`, in which every slope is positive."""
        while digit := next((var for var in slopes if self._leads(var, slopes)), None):
            step = slopes.pop(digit).node()
            self._assign(digit, Call("floordiv", target.node(), step))
            target = polynomial(Call("floormod", target.node(), step))
        if not slopes:
            self._conditions.append(Call("eq", target.node(), ZERO))
            return
        longest = max(slopes, key=lambda var: likely_value(self._unknowns[var].extent))
        step = slopes.pop(longest).node()
        tap = next((var for var, slope in slopes.items() if slope.node() is ONE), None)
        for var, slope in slopes.items():
            target = target if var is tap and step is not ONE else target - slope * var
        if tap is None or step is ONE:
            self._solve_sum({longest: polynomial(step)}, target)
            return
        target, axis = self._in_phases(target, step), self._unknowns[tap]
        turn = self._new(axis.name, _ceildiv(polynomial(axis.extent), step))
        self._assign(tap, polynomial(turn) * step + Call("floormod", target.node(), step))
        self._assign(longest, polynomial(Call("floordiv", target.node(), step)) - turn)

    def _leads(self, var: Var, slopes: dict[Var, Polynomial]) -> bool:
        """Whether all the other terms together are less than one step of `var`."""
        spans = [
            s * (polynomial(self._unknowns[v].extent) - 1)
            for v, s in slopes.items()
            if v is not var
        ]
        return self._assumed.le(sum(spans, polynomial(1)), slopes[var])

    def _in_phases(self, target: Polynomial, step: Node) -> Polynomial:
        """`target`, with its axis split by `step`, so that the taps of each phase are even."""
        symbol = (target - target.constant).node()
        for d, (axis, *_) in enumerate(self._parts):
            if axis.symbol is symbol and isinstance(step, Const):
                offset = target.constant % step.value
                count = simplify(_ceildiv(polynomial(axis.extent) + offset, step), self._sizes)
                phase = IterVar(f"{axis.name}.phase", "spatial", step)
                outer = IterVar(f"{axis.name}.outer", "spatial", count)
                self._parts[d], self.phases[d] = [phase, outer], (step.value, offset)
                return polynomial(outer.symbol) * step + phase.symbol + (target.constant - offset)
        return target
