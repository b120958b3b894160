"""The normal form of an index: a sum of integer multiples of products of atoms.

An atom is a variable, or any node that is not a sum or a product, such as `f // 7`. In this form
correlated terms cancel: `(4 * i + 3) - 4 * i` is 3, whatever `i` is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial, reduce

from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import Call, Const, Node
from refcomp.ir.traversal import walk

Monomial = tuple[Node, ...]  # atoms, from the highest rank down; () is the number 1
RING = frozenset(("add", "sub", "mul", "neg"))
_LARGEST_PRODUCT = 64  # in terms; a larger one stays an atom, or powers of sums would explode


def _ranks(monomial: Monomial) -> list[tuple[int, int, int]]:
    return [atom.rank for atom in monomial]


def _order(monomial: Monomial) -> tuple[int, list[tuple[int, int, int]]]:
    return len(monomial), _ranks(monomial)


class Polynomial:
    """`terms` maps each monomial to its coefficient, which is never 0."""

    __slots__ = ("_node", "terms")

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        self.terms: dict[Monomial, int] = {}
        self._node: Node | None = None
        for monomial, coefficient in terms:
            if total := self.terms.pop(monomial, 0) + coefficient:
                self.terms[monomial] = total

    def __add__(self, other: Polynomial | Node | int) -> Polynomial:
        return self._plus(other, 1)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | Node | int) -> Polynomial:
        return self._plus(other, -1)

    def _plus(self, other: Polynomial | Node | int, sign: int) -> Polynomial:
        result = Polynomial()
        terms = result.terms = self.terms.copy()
        for monomial, coefficient in polynomial(other).terms.items():
            if total := terms.pop(monomial, 0) + sign * coefficient:
                terms[monomial] = total
        return result

    def __mul__(self, other: Polynomial | Node | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial([(monomial, c * other) for monomial, c in self.terms.items()])
        if not (other := polynomial(other)).terms.keys() - {()}:
            return self * other.constant
        return Polynomial(
            (tuple(sorted(left + right, key=lambda atom: atom.rank, reverse=True)), a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        )

    @property
    def constant(self) -> int:
        """The term with no atom."""
        return self.terms.get((), 0)

    @property
    def atoms(self) -> list[Node]:
        """Every atom once."""
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    def where(self, test: Callable[[Monomial, int], object]) -> Polynomial:
        """The sum of the terms that pass `test`."""
        return Polynomial([term for term in self.terms.items() if test(*term)])

    def divided(self, divisor: int) -> Polynomial:
        """Each coefficient divided, and rounded down."""
        return Polynomial([(monomial, c // divisor) for monomial, c in self.terms.items()])

    def divided_by(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Long division: `(q, r)` such that this is `q * divisor + r`."""
        whole, rest = Polynomial(), self
        leading = max(divisor.terms, key=_order, default=None)
        while leading is not None:
            scale, factors = divisor.terms[leading], Counter(leading)
            found = [m for m, c in rest.terms.items() if c % scale == 0 and factors <= Counter(m)]
            if not found:
                break
            term = max(found, key=_order)
            left = tuple((Counter(term) - factors).elements())
            part = Polynomial([(left, rest.terms[term] // scale)])
            whole, rest = whole + part, rest - part * divisor
        return whole, rest

    def linear_in(self, atom: Node) -> tuple[Polynomial, Polynomial] | None:
        """`(a, b)` such that this is `a * atom + b`, or None if `atom` is squared."""
        if any(monomial.count(atom) > 1 for monomial in self.terms):
            return None
        slope = Polynomial(
            (tuple(other for other in monomial if other is not atom), c)
            for monomial, c in self.terms.items()
            if atom in monomial
        )
        return slope, self.where(lambda monomial, _: atom not in monomial)

    def node(self) -> Node:
        """The expression, with the terms of outer loops first and the constant last."""
        if self._node is not None:
            return self._node
        terms = sorted(self.terms.items(), key=lambda term: (not term[0], _ranks(term[0])))
        if first := next((term for term in terms if term[1] > 0), None):
            terms.remove(first)  # so that it reads `n - i`, and not `-i + n`
            terms.insert(0, first)
        result: Node | None = None
        for monomial, coefficient in terms:
            scale = coefficient if result is None else abs(coefficient)
            factors = monomial if monomial and scale == 1 else (*monomial, Const(scale))
            term = reduce(partial(Call, "mul"), factors)
            result = Call("add" if coefficient > 0 else "sub", result, term) if result else term
        result = self._node = result or Const(0)
        if result.polynomial is None:
            result.polynomial = self
        return result


def is_ring_operation(node: Node) -> bool:
    """Whether `node` is a sum, difference or product of indices."""
    return isinstance(node, Call) and node.op in RING and node.dtype == INDEX


def _expanded(node: Node) -> Polynomial:
    if isinstance(node, Const):
        return polynomial(node.value)
    if is_ring_operation(node):
        match node.op, *map(polynomial, node.args):  # type: ignore[attr-defined]
            case "add", left, right:
                return left + right
            case "sub", left, right:
                return left - right
            case "neg", operand:
                return -operand
            case "mul", left, right if len(left.terms) * len(right.terms) <= _LARGEST_PRODUCT:
                return left * right
    return Polynomial([((node,), 1)])


def polynomial(value: Polynomial | Node | int) -> Polynomial:
    """The normal form of an index or a number."""
    if isinstance(value, Polynomial):
        return value
    if isinstance(value, int):
        return Polynomial([((), value)])
    if value.polynomial is None:
        for node in walk(value, enter=lambda n: n.polynomial is None and is_ring_operation(n)):
            node.polynomial = _expanded(node)
        value.polynomial = value.polynomial or _expanded(value)
    return value.polynomial
