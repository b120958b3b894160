"""If: both branches are traced, and each leaves its results in the same placeholders."""

from __future__ import annotations

from typing import TYPE_CHECKING

from refcomp.compiler.trace import Branch
from refcomp.graph.control_flow.subgraph_calls import (
    TracedNode,
    are_alike,
    handing_over,
    holder,
    truth,
)
from refcomp.graph.values import Value
from refcomp.ir.nodes import Call
from refcomp.ir.nodes import Node as Index

if TYPE_CHECKING:
    pass


def trace_if(site: TracedNode, operands: list[Value]) -> list[Value]:
    sizes = site.sizes
    condition = sizes.normal(truth(operands[0]))

    def both() -> list[Value] | None:
        arms, outer = [], sizes.live
        for name, taken in (("then_branch", condition), ("else_branch", Call("not", condition))):
            with sizes.block(taken) as events:
                arms.append((events, site.call(name, [])))
        pairs = list(zip(arms[0][1], arms[1][1], strict=False))
        if not all(are_alike(*pair) for pair in pairs):
            return None

        def common(a: Index, b: Index) -> Index:
            return a if a is b and a.vars <= outer else site.variable("size")

        holders = [holder(a, [*map(common, a.extents, b.extents)], "chosen") for a, b in pairs]
        own = set(sizes.live - outer)
        blocks = ((*events, *handing_over(results, holders, own)) for events, results in arms)
        sizes.events.append(Branch(condition, *blocks))
        return list(holders)

    results = site.in_plan([], both) if condition.vars else None
    if results is None:
        sizes.example(condition, insist=True)
        return site.call("then_branch" if sizes.decide(condition) else "else_branch", [])
    return results  # type: ignore[no-any-return]
