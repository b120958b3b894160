"""Drops the mask of a store to a scratch buffer, if nothing ever reads the lanes that it spares.

    T[j] = T[j] + A[k] * B[k, j]   where j < n          T[j] = T[j] + A[k] * B[k, j]
    C[j] = T[j]                    where j < n          C[j] = T[j]   where j < n

A masked store is slow, and keeps a tile of sums out of the registers.
"""

from collections import defaultdict
from dataclasses import replace

from refcomp.ir.algebra import Facts, Polynomial, polynomial
from refcomp.ir.algebra.facts import slack
from refcomp.ir.nodes import TRUE, Load, Node, conjunction, conjuncts
from refcomp.ir.statements import (
    Allocate,
    Buffer,
    CallPacked,
    For,
    Function,
    Let,
    Statement,
    Store,
    expressions,
    rewrite_statements,
    walk_statements,
)
from refcomp.ir.traversal import loads
from refcomp.lowering.rewrite_with_facts import descend, transform_function
from refcomp.lowering.subscript_checks import unproved


def unmask_spare_lanes(function: Function) -> Function:
    if all(getattr(s, "mask", TRUE) is TRUE for s in walk_statements(function.body)):
        return function
    outside: dict[Buffer, set[Node]] = {}  # the variables that are fixed while a buffer lives
    reads: dict[Buffer, list[tuple[Load, Facts]]] = defaultdict(list)
    masked: dict[Buffer, list[tuple[Store, Facts]]] = defaultdict(list)
    around: list[Node] = [*function.sizes, *function.params]  # type: ignore[list-item]

    def note(statement: Statement, facts: Facts) -> list[Statement]:
        active = facts.assuming(statement.mask) if isinstance(statement, Store) else facts
        for load in loads(*expressions(statement)):
            reads[load.source].append((load, active))
        match statement:
            case Allocate(buffer) if buffer.extents:
                outside[buffer] = set(around)
            case Store(buffer, _, _, mask) if mask is not TRUE:
                masked[buffer].append((statement, facts))
            case CallPacked(_, args):
                for arg in args:
                    outside.pop(arg, None)  # type: ignore[arg-type]
            case For(var) | Let(var):
                around.append(var)
        return [descend(statement, facts, note)]

    transform_function(function, note)
    freed: dict[Statement, Statement] = {}
    for buffer in outside.keys() & masked.keys():
        ends = [_end(store, facts, outside[buffer]) for store, facts in masked[buffer]]
        if not all(ends) or len({end[1].node() for end in ends if end}) > 1:
            continue
        (_, end), *_ = filter(None, ends)
        if all(known.le(polynomial(x.indices[-1]) + 1, end) for x, known in reads[buffer]):
            for (store, _), (part, _) in zip(masked[buffer], filter(None, ends), strict=True):
                others = (other for other in conjuncts(store.mask) if other is not part)
                freed[store] = replace(store, mask=conjunction(*others))
    if not freed:
        return function
    changed = rewrite_statements(
        function.body, lambda s: [freed.get(s, s) if isinstance(s, Store) else s]
    )
    return replace(function, body=changed)


def _end(store: Store, facts: Facts, fixed: set[Node]) -> tuple[Node, Polynomial] | None:
    """The part of the mask that says `last subscript < end`, and `end`."""
    if unproved(Load(store.buffer, store.indices), facts):
        return None
    for part in conjuncts(store.mask):
        if not part.reads and (claim := slack(part)):
            end = claim + store.indices[-1] + 1
            if end.node().vars <= fixed:
                return part, end
    return None
