"""The updates of a scatter: which there are, where each goes, and what it brings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from refcomp.ir.nodes import Node
from refcomp.ir.traversal import loads, substitute
from refcomp.te.expr import IterVar
from refcomp.te.reduction import Combiner


@dataclass(frozen=True, eq=False)
class Updates:
    """At each point of `axes` where `where` holds, `value` goes to the element at `indices`.

    The points are taken in row-major order, and the range of an axis may depend on those before
    it. Without a `combiner`, the value replaces the element.
    """

    axes: tuple[IterVar, ...]
    indices: tuple[Node, ...]
    value: Node
    where: Node
    combiner: Combiner | None

    @property
    def expressions(self) -> tuple[Node, ...]:
        bounds = [node for axis in self.axes for node in (axis.start, axis.extent)]
        return (*self.indices, self.value, self.where, *bounds)

    @property
    def sources(self) -> list[Any]:
        """What the expressions read."""
        return list(dict.fromkeys(load.source for load in loads(*self.expressions)))

    def rewritten(self, change: Callable[[Node], Node]) -> Updates:
        """The updates on new axes, with `change` applied to each expression."""
        renewed: dict[Any, Node] = {}

        def changed(node: Node) -> Node:
            return substitute(change(node), renewed)

        axes = []
        for old in self.axes:
            axes.append(IterVar(old.name, "reduce", changed(old.extent), changed(old.start)))
            renewed[old.symbol] = axes[-1].symbol
        indices = tuple(map(changed, self.indices))
        return Updates(
            tuple(axes), indices, changed(self.value), changed(self.where), self.combiner
        )
