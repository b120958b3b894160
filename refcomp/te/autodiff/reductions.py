"""How the adjoint of an element is shared among the terms that were combined into it.

That is one question for a reduction and for a scatter. A sum gives each term the whole adjoint. A
maximum divides it evenly among the terms that reach it. A product gives each the adjoint times all
the other terms.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from refcomp.ir.nodes import Call, Load, Node, cast
from refcomp.te import reducers
from refcomp.te.autodiff.derivatives import Adjoint
from refcomp.te.expr import Expr
from refcomp.te.functions import if_then_else
from refcomp.te.reducers import Reducer
from refcomp.te.reduction import Combiner
from refcomp.te.tensor import Tensor

Place = Sequence[Node]
# Combines a function of each term and its place, as the terms themselves were combined.
Reduce = Callable[[Reducer, Callable[[Expr, Place], Expr]], Tensor]


class Combined(NamedTuple):
    """`result`, into which terms are combined by `operation`, and its adjoint."""

    operation: str
    result: Tensor
    adjoint: Tensor
    reduce: Reduce


def plain_operations(combiner: Combiner) -> list[str] | None:
    """The operation of each value, if each is a sum, product, maximum or minimum by itself."""
    found: list[str] = []
    for left, right, result in zip(combiner.left, combiner.right, combiner.results, strict=True):
        match result:
            case Call("add" | "mul" | "max" | "min" as op, args) if {*args} == {left, right}:
                found.append(op)
            case _:
                return None
    return found


def sharing(combined: Combined) -> Callable[[Node, Place], Adjoint]:
    """A function from a term, and the place that it went to, to its adjoint."""
    operation, result, adjoint, reduce = combined

    def read(tensor: Tensor, place: Place, like: Node) -> Expr:
        return Expr(cast(Load(tensor, place), like.dtype))

    if operation == "add":
        return lambda term, place: Adjoint((), read(adjoint, place, term).node)
    if operation == "mul":
        return _sharing_a_product(combined, read)

    def wins(term: Node, place: Place) -> Expr:
        return Expr(term).equal(read(result, place, term))

    winners = reduce(reducers.sum, lambda term, place: wins(term.node, place).astype("int32"))

    def share(term: Node, place: Place) -> Adjoint:
        count = reducers.max(read(winners, place, term), 1)
        return Adjoint((wins(term, place).node,), (read(adjoint, place, term) / count).node)

    return share


def _sharing_a_product(
    combined: Combined, read: Callable[[Tensor, Place, Node], Expr]
) -> Callable[[Node, Place], Adjoint]:
    """Zeros are kept out of the division. Their sum is 0, but brings the second derivative."""

    def unless_zero(x: Expr) -> Expr:
        return if_then_else(x.equal(0), 1, x)

    def if_zero(x: Expr) -> Expr:
        return if_then_else(x.equal(0), x, 0)

    others = combined.reduce(reducers.prod, lambda x, _: unless_zero(x))
    zeros = combined.reduce(reducers.sum, lambda x, _: if_zero(x))
    counts = combined.reduce(reducers.sum, lambda x, _: x.equal(0).astype("int32"))

    def share(term: Node, place: Place) -> Adjoint:
        x = Expr(term)
        count = Expr(Load(counts, place)) - x.equal(0).astype("int32")
        rest = if_then_else(count.equal(0), 1, read(zeros, place, term) - if_zero(x))
        value = read(combined.adjoint, place, term) * (read(others, place, term) / unless_zero(x))
        return Adjoint(((count < 2).node,), (value * rest).node)

    return share
