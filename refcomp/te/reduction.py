"""What a definition records of its reduction: the axes, and how two terms are combined."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from refcomp.errors import ExprError
from refcomp.ir.nodes import Node, Var
from refcomp.ir.traversal import substitute
from refcomp.te.expr import (
    Expr,
    IterVar,
)


@dataclass(frozen=True, eq=False)
class Combiner:
    """An associative and commutative operation on tuples: `results` in terms of `left`, `right`.

    `kind` is "sum", "prod", "max" or "min" for those four, and "custom" for any other.
    """

    name: str
    kind: str
    left: tuple[Var, ...]
    right: tuple[Var, ...]
    results: tuple[Node, ...]
    identities: tuple[Node, ...]

    def combine(self, left: Sequence[Node], right: Sequence[Node]) -> tuple[Node, ...]:
        """The results for these operands."""
        values = dict(zip((*self.left, *self.right), (*left, *right), strict=True))
        return tuple(substitute(result, values) for result in self.results)


@dataclass(frozen=True, eq=False)
class Reduction:
    """Starting from `init`, combine a term for each point of `axes` at which `where` holds.

    A term is not evaluated where `where` is false. Terms, `init` and the combiner are in the
    accumulator's dtype, which is float32 for a narrower float.
    """

    combiner: Combiner
    axes: tuple[IterVar, ...]
    where: Node
    init: tuple[Node, ...]


class ReduceExpr(Expr):
    """One result of a reduction. It can only be returned, as the whole body of a `compute`."""

    def __init__(
        self, reduction: Reduction, terms: tuple[Node, ...], results: tuple[str, ...], position: int
    ) -> None:
        self.reduction, self.terms = reduction, terms
        self.result_dtypes, self.position = results, position

    @property
    def node(self) -> Node:
        raise ExprError(
            f"a reduction must be the whole body of a te.compute. Give the "
            f"{self.reduction.combiner.name} a compute of its own, and use its result in a second"
        )

    @property
    def dtype(self) -> str:
        return self.result_dtypes[self.position]

    def __repr__(self) -> str:
        term = Expr(self.terms[self.position])
        return f"{self.reduction.combiner.name}({term}, axis={list(self.reduction.axes)})"
