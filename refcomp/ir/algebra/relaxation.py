"""The least and greatest value of an index while the inner loops run, in terms of the outer ones.

To *relax* a loop is to let its variable take all of its values:

    4 * i + j + k   with j in [0, 3] and k in [0, 2] relaxed, lies in   [4 * i, 4 * i + 5]

The bounds mention no relaxed variable and no load, so they can be evaluated outside the loops.
"""

from refcomp.ir.algebra.facts import Facts
from refcomp.ir.algebra.polynomials import Monomial, Polynomial, is_ring_operation, polynomial
from refcomp.ir.algebra.simplifier import simplify
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import Call, Checked, Node, Select, Var
from refcomp.ir.traversal import walk

Bounds = tuple[Polynomial, Polynomial]  # both ends belong to it


class Relaxation:
    """A set of loops that run, and `facts` that hold inside all of them."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._bounds: dict[Node, Bounds] = {}
        self.relaxed: set[Var] = set()

    def relax(self, var: Var, start: Node, stop: Node) -> None:
        """Let `var` run over `range(start, stop)`. Outer loops must be relaxed first."""
        self._bounds[var] = self.bounds(start)[0], self.bounds(stop)[1] - 1
        self.relaxed.add(var)
        self.facts = self.facts.within(var, start, stop)

    def bounds(self, index: Node) -> Bounds:
        """The least and the greatest value of `index`."""
        for node in walk(index, enter=self._is_new):
            if not is_ring_operation(node) or polynomial(node).atoms == [node]:
                self._bounds[node] = self._of_atom(node)
        return self._of_sum(index)

    def _varies(self, node: Node) -> bool:
        return node.reads or node.checks or not self.relaxed.isdisjoint(node.vars)

    def _is_new(self, node: Node) -> bool:
        return node.dtype == INDEX and node not in self._bounds and self._varies(node)

    def _numeric(self, value: Polynomial | Node) -> Bounds:
        low, high = self.facts.interval(value)
        return polynomial(low), polynomial(high)

    def _of_sum(self, index: Node) -> Bounds:
        terms = [self._of_term(*term) for term in polynomial(index).terms.items()]
        low, high = (sum((term[end] for term in terms), Polynomial()) for end in (0, 1))
        return low, high

    def _of_term(self, monomial: Monomial, coefficient: int) -> Bounds:
        varying = [self._bounds.get(a) or self._numeric(a) for a in monomial if self._varies(a)]
        scale = Polynomial([(tuple(a for a in monomial if not self._varies(a)), coefficient)])
        if not varying:
            return scale, scale
        low, high = varying[0]
        least, greatest = self.facts.interval(scale)
        negative_factor = len(varying) > 1 and not all(self.facts.le(0, b[0]) for b in varying)
        if negative_factor or least < 0 < greatest:
            return self._numeric(Polynomial([(monomial, coefficient)]))
        for other in varying[1:]:
            low, high = low * other[0], high * other[1]
        return (scale * low, scale * high) if least >= 0 else (scale * high, scale * low)

    def _apply(self, op: str, a: Polynomial, b: Polynomial | Node) -> Polynomial:
        return polynomial(simplify(Call(op, a.node(), polynomial(b).node()), self.facts))

    def _of_atom(self, atom: Node) -> Bounds:
        match atom:
            case Call("min" | "max" as op, (a, b)):
                (a_low, a_high), (b_low, b_high) = self._of_sum(a), self._of_sum(b)
                return self._apply(op, a_low, b_low), self._apply(op, a_high, b_high)
            case Select(_, a, b):
                (a_low, a_high), (b_low, b_high) = self._of_sum(a), self._of_sum(b)
                return self._apply("min", a_low, b_low), self._apply("max", a_high, b_high)
            case Call("floordiv" | "floormod" as op, (x, m)) if not self._varies(m):
                if not self.facts.le(0, m):
                    return self._numeric(atom)
                low, high = self._of_sum(x)
                first, last = self._apply("floordiv", low, m), self._apply("floordiv", high, m)
                if op == "floordiv":
                    return first, last
                if self.facts.le(last, first):  # both ends share a quotient, so it does not wrap
                    return self._apply(op, low, m), self._apply(op, high, m)
                if m.vars:
                    return Polynomial(), self._apply("max", polynomial(m) - 1, Polynomial())
            case Checked(index) if not index.reads:
                return self._of_sum(index)
            case Checked(_, extent):
                return Polynomial(), self._of_sum(extent)[1] - 1
        return self._numeric(atom)
