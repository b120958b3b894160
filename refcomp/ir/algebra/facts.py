"""What is known at a point of a program, and what follows from it.

Every claim is written as `p >= 0`, for a polynomial `p`. It is first tried by putting in the least
and greatest number that each variable can be. If that fails, the variable of the innermost loop is
replaced by its bound in terms of the outer ones, as in Fourier-Motzkin elimination, and what is
left is tried again:

    4 * i + j < 4 * n   given   j < 4,  i < n
    4 * n - 4 * i - j - 1  >=  4 * n - 4 * i - 4  >=  4 * n - 4 * (n - 1) - 4  =  0

No fact mentions a load, because memory changes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from refcomp.ir.algebra import intervals
from refcomp.ir.algebra.intervals import Interval
from refcomp.ir.algebra.polynomials import Monomial, Polynomial, polynomial
from refcomp.ir.dtypes import INDEX, MAX_SIZE, is_float
from refcomp.ir.nodes import TRUE, Call, Checked, Const, Node, Select, Var, conjuncts, negation

_STEPS = 48  # for one proof; the search is exponential at worst


def opposite(condition: Node) -> Node:
    """`not condition`, as a comparison if it is one of integers."""
    match condition:
        case Call("lt" | "le" as op, (a, b)) if not is_float(a.dtype):
            return Call("le" if op == "lt" else "lt", b, a)
        case Call("eq" | "ne" as op, (a, b)):
            return Call("ne" if op == "eq" else "eq", a, b)
    return negation(condition)


def slack(condition: Node) -> Polynomial | None:
    """The `p` for which `condition` means `p >= 0`, if it is an inequality of indices."""
    match condition:
        case Call("lt" | "le" as op, (a, b)) if a.dtype == INDEX:
            return polynomial(b) - a - int(op == "lt")
    return None


def lowest_terms(claim: Polynomial) -> Polynomial:
    """`4 * x - 3 >= 0` says the same as `x - 1 >= 0`, since `x` is an integer."""
    divisor = math.gcd(*[c for monomial, c in claim.terms.items() if monomial])
    return claim.divided(divisor) if divisor > 1 else claim


def _leading(claim: Polynomial) -> Node:
    return max((monomial[0] for monomial in claim.terms if monomial), key=lambda atom: atom.rank)


class Facts:
    """An immutable set of facts. It starts from `sizes`, the variables that are extents."""

    def __init__(self, sizes: Iterable[Var] = ()) -> None:
        self._ranges: dict[Node, Interval] = {v: v.bounds or (0, MAX_SIZE) for v in sizes}
        self._nonnegative: dict[Node, tuple[Polynomial, ...]] = {}  # by their leading atoms
        self.truths: frozenset[Node] = frozenset()
        self._intervals: dict[Node, Interval] = {}
        self._verdicts: dict[frozenset[tuple[Monomial, int]], bool] = {}
        self.simplified: dict[Node, Node] = {}  # the simplifier's memo

    def _copy(self) -> Facts:
        facts = Facts()
        facts._ranges, facts._nonnegative = dict(self._ranges), dict(self._nonnegative)
        facts.truths = self.truths
        return facts

    def within(self, var: Var, start: Node, stop: Node) -> Facts:
        """The facts in the body of `for var in range(start, stop)`."""
        facts = self._copy()
        first, end = self.interval(start), self.interval(stop)
        facts._ranges[var] = first[0], max(end[1] - 1, first[0])
        if start.vars and not start.reads:
            facts._learn(polynomial(var) - start)
        if stop.vars and not stop.reads:
            facts._learn(polynomial(stop) - var - 1)
        if (start.vars or stop.vars) and not (start.reads or stop.reads):
            facts._learn(polynomial(stop) - start - 1)
        return facts

    def binding(self, var: Var, value: Node) -> Facts:
        """The facts after `var = value`."""
        if is_float(var.dtype) or value.checks:
            return self
        facts = self._copy()
        facts._ranges[var] = self.interval(value)
        return facts

    def assuming(self, condition: Node) -> Facts:
        """The facts where the simplified `condition` holds."""
        facts = self._copy()
        pending = conjuncts(condition)[::-1]
        while pending:
            part = pending.pop()
            match part:
                case Call("not", (Call("or", sides),)):
                    pending += [p for side in sides for p in conjuncts(opposite(side))]
                case _ if part.reads or part.checks:
                    continue
                case Call("eq", (a, b)) if a.dtype == INDEX:
                    pending += [Call("le", a, b), Call("le", b, a)]
                case Call("ne", (a, b)) if a.dtype == INDEX:
                    pending += [Call("lt", x, y) for x, y in ((a, b), (b, a)) if facts.le(x, y)]
                case _ if claim := slack(part):
                    facts._learn(claim)
            if not part.reads:
                facts.truths |= {part}
        return facts if facts.truths != self.truths else self

    def _learn(self, claim: Polynomial) -> None:
        claim = lowest_terms(claim)
        if not claim.atoms:
            return
        leading = _leading(claim)
        self._verdicts.clear()
        self._nonnegative[leading] = (claim, *self._nonnegative.get(leading, ()))
        for monomial, coefficient in claim.terms.items():
            rest = self.interval(claim - Polynomial([(monomial, coefficient)]))[1]
            if len(monomial) == 1:
                self._narrow(monomial[0], coefficient, rest)
            elif coefficient > 0 > rest and all(self.interval(a)[0] >= 0 for a in monomial):
                for atom in monomial:  # a product is positive only if every factor is
                    self._narrow(atom, 1, -1)
        if sum(map(bool, claim.terms)) > 1 and any(len(monomial) > 1 for monomial in claim.terms):
            self._learn_of_factors(claim)

    def _learn_of_factors(self, claim: Polynomial) -> None:
        """The same for a product that has been multiplied out, such as `b * (n - 2) >= 1`."""
        for atom in claim.atoms:
            low = self.interval(atom)[0]
            at_least = claim.divided_by(polynomial(atom) - low)[1]  # its value with `atom` at `low`
            if not at_least.atoms and at_least.constant < 0:
                self._narrow(atom, 1, -low - 1)
            factor, rest = claim.divided_by(polynomial(atom))
            if low >= 0 and not rest.atoms and rest.constant < 0:
                self._learn(factor - 1)

    def _narrow(self, atom: Node, coefficient: int, rest: int) -> None:
        """Learn that `coefficient * atom + rest >= 0`."""
        low, high = old = self.interval(atom)
        if coefficient > 0:
            low = max(low, -(rest // coefficient))
        else:
            high = min(high, rest // -coefficient)
        if (low, high) != old and low <= high:
            self._ranges[atom] = low, high
            self._intervals.clear()
            match atom:
                case Call("floordiv", (x, Const(k))) if k > 0 and low > max(old[0], 0):
                    self._learn(polynomial(x) - k * low)

    def interval(self, value: Polynomial | Node) -> Interval:
        """Numbers that an integer expression lies between."""
        known = self._intervals
        if isinstance(value, Polynomial):
            low = high = 0
            for monomial, coefficient in value.terms.items():
                term = 1, 1
                for atom in monomial:
                    factor = known.get(atom) or self.interval(atom)
                    term = factor if term == (1, 1) else intervals.product(term, factor)
                low += coefficient * term[coefficient < 0]
                high += coefficient * term[coefficient > 0]
            return low, high
        stack = [value]
        while value not in known:
            node, operands = stack[-1], intervals.operands(stack[-1])
            if missing := [operand for operand in operands if operand not in known]:
                stack += missing
                continue
            found = intervals.of_node(node, [known[operand] for operand in operands])
            known[stack.pop()] = self._ranges.get(node, found)
        return known[value]

    def le(self, left: Polynomial | Node | int, right: Polynomial | Node | int) -> bool:
        """Whether `left <= right` can be proved."""
        claim = polynomial(right) - left
        if (key := frozenset(claim.terms.items())) not in self._verdicts:
            self._verdicts[key] = self._prove(claim, iter(range(_STEPS, 0, -1)))
        return self._verdicts[key]

    def _prove(self, claim: Polynomial, steps: Iterator[int]) -> bool:
        claim = lowest_terms(claim)
        low, high = self.interval(claim)
        if low >= 0:
            return True
        if high < 0 or all(not a.args and a not in self._nonnegative for a in claim.atoms):
            return False  # it is false, or nothing is known beyond the intervals
        if not next(steps, 0):
            return False
        return any(
            all(self._prove(part, steps) for part in parts) for parts in self._reductions(claim)
        )

    def _reductions(self, claim: Polynomial) -> Iterator[list[Polynomial]]:
        """Lists of claims without the leading atom of `claim`. Each list implies it."""
        atom = _leading(claim)
        if (parts := claim.linear_in(atom)) is None:
            return
        slope, rest = parts
        least, greatest = self.interval(slope)
        if least < 0 < greatest:
            return
        sign = 1 if least >= 0 else -1  # with 1, a lower bound of the atom is wanted

        def at(value: Polynomial | Node | int) -> Polynomial:
            return slope * value + rest

        for known in (*self._nonnegative.get(atom, ()), *self._properties(atom)):
            scale = (known.linear_in(atom) or (known,))[0]
            if not scale.atoms and (factor := scale.constant * sign) > 0:
                yield [claim * factor - slope * known * sign + (factor - 1)]
        match atom:
            case Call("min" | "max" as op, sides) if (op == "min") == (sign > 0):
                yield [at(side) for side in sides]
            case Call("min" | "max", sides):
                yield from ([at(side)] for side in sides)
            case Select(_, if_true, if_false):
                yield [at(if_true), at(if_false)]
            case Call("floordiv", (x, m)) if m.vars and least == greatest == sign:
                if self.interval(m)[0] > 0:
                    yield [rest * m + x if sign > 0 else (rest + 1) * m - x - 1]
        yield [at(self.interval(atom)[sign < 0])]

    def _properties(self, atom: Node) -> list[Polynomial]:
        """What is never negative, by the meaning of `atom`."""
        it = polynomial(atom)
        match atom:
            case Call("floordiv", (x, m)) if self.interval(m)[0] > 0:
                below = [polynomial(x) - it] if m.vars and self.interval(x)[0] >= 0 else []
                return [polynomial(x) - it * m, it * m + m - 1 - x, *below]
            case Call("floormod", (x, m)) if self.interval(m)[0] > 0:
                below = [polynomial(x) - it] if self.interval(x)[0] >= 0 else []
                return [polynomial(m) - 1 - it, *below]
            case Checked(_, extent) if atom.mask is TRUE:
                return [polynomial(extent) - 1 - it]
        return []

    def greatest(self, value: Polynomial, limit: int) -> int | None:
        """The least number up to `limit` that can be proved to bound `value` from above."""
        low, high = self.interval(value)
        if high > limit and not self.le(value, high := limit):
            return None
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if self.le(value, middle) else (middle + 1, high)
        return high
