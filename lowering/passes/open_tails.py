"""The tails of tiles whose size is open. How many rows are left is known only when it runs.

    for i in unrolled(3):                   if 2 < left:
        if i < left:                            for i in unrolled(3): ...
            ...                             elif 1 < left:
                                                for i in unrolled(2): ...
                                            elif 0 < left: ...

So a tail runs a smaller tile, with no test inside it. A vector, or a tile with no loop in it, has
just two versions: whole, and guarded. Only the statements that work in a tile's buffer are
repeated, and not the loops around them.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from refcomp.ir.algebra import Facts, Polynomial, simplify
from refcomp.ir.algebra.simplifier import at_least_zero
from refcomp.ir.nodes import TRUE, Node, conjunction, conjuncts
from refcomp.ir.statements import (
    Allocate,
    Body,
    For,
    If,
    Let,
    Prefetch,
    Statement,
    rewrite_statements,
    walk_statements,
)
from refcomp.lowering.passes.simplify import simplified
from refcomp.lowering.passes.tile_guards import TileGuard, tile_guards
from refcomp.lowering.rewrite_with_facts import descend, renamed, transform

_TALLEST = 8  # a taller tile has one version for all its tails
_MOST_VERSIONS = 32  # of any one statement

Settled = frozenset[Node]


def open_tails(
    body: Body, facts: Facts, budget: int = _MOST_VERSIONS, settled: Settled = frozenset()
) -> Body:
    """`body` with a version for each tail, except for the guards that are `settled` to stay."""
    if budget < 2:
        return body
    found = [_decided_here(statement, facts, settled) for statement in body]
    result: list[Statement] = []
    for key, run in groupby(zip(body, found, strict=True), key=lambda pair: _family(pair[1][:1])):
        statements, guards = zip(*run, strict=True)
        if key is None:
            result += transform(statements, facts, lambda s, f: [_within(s, f, budget, settled)])
        else:
            alike = [guard for each in guards for guard in each if _family([guard]) == key]
            result += _versions(statements, alike, facts, budget, settled)
    return tuple(result)


def _family(guards: Sequence[TileGuard]) -> tuple[Node, int, bool] | None:
    """Equal for guards that cut their tiles at the same place."""
    for guard in guards:
        return (guard.corner + guard.greatest).node(), guard.greatest - guard.least, guard.is_vector
    return None


def _decided_here(statement: Statement, facts: Facts, settled: Settled) -> list[TileGuard]:
    """The guards within a statement that it does not change, those on vectors first."""
    if not isinstance(statement, For | If):
        return []
    if any(isinstance(inner, Allocate) for inner in walk_statements([statement])):
        return []
    guards = [g for g in tile_guards((statement,), facts) if g.is_open and "serial" not in g.kinds]
    guards = [guard for guard in guards if guard.condition not in settled]
    return sorted(guards, key=lambda guard: not guard.is_vector)


def _versions(
    body: Body, guards: Sequence[TileGuard], facts: Facts, budget: int, settled: Settled
) -> Body:
    first, spread = guards[0], guards[0].greatest - guards[0].least
    is_long = any(getattr(s, "kind", "") == "serial" for s in walk_statements(body))
    is_exact = is_long and not first.is_vector and spread < _TALLEST and spread < budget
    count = spread + 1 if is_exact else 2

    def version(last: int) -> Body:
        """For a tile whose last element with any work is `last`."""
        exact = {g.condition: at_least_zero(g.offset + (last - g.greatest)) for g in guards}

        def rule(statement: Statement) -> list[Statement]:
            if not isinstance(statement, If):
                return [statement]
            parts = (exact.get(part, part) for part in conjuncts(statement.condition))
            return [replace(statement, condition=conjunction(*parts))]

        inside = facts.assuming(holds(last))
        cut = transform(renamed(rewrite_statements(body, rule)), inside, simplified)
        return open_tails(cut, inside, budget // count, settled)

    def holds(last: int) -> Node:
        return simplify(at_least_zero(first.corner + first.greatest - last), facts)

    # Even if no row has work, statements that have no such guard must run.
    kept = settled | {guard.condition for guard in guards}
    rest = version(-1) if is_exact else open_tails(body, facts, budget // count, kept)
    for last in range(spread + 1) if is_exact else [spread]:
        if holds(last) is TRUE:
            rest = version(last)
        elif not facts.le(first.corner + first.greatest - last, -1):
            rest = (If(holds(last), version(last), rest),)
    return rest


def _within(statement: Statement, facts: Facts, budget: int, settled: Settled) -> Statement:
    match statement:
        case For(kind="vectorized" | "thread"):
            return statement
        case For(var, start, stop, body):
            inside = facts.within(var, start, stop)
            test = _has_work(statement, inside)
            body = open_tails(body, inside.assuming(test), budget, settled)
            return replace(statement, body=body if test is TRUE else (If(test, body),))
        case If(condition, body, orelse):
            taken = open_tails(body, facts.assuming(condition), budget, settled)
            return If(condition, taken, open_tails(orelse, facts, budget, settled))
    return descend(statement, facts, lambda inner, known: [_within(inner, known, budget, settled)])


def _has_work(loop: For, facts: Facts) -> Node:
    """The condition without which an iteration does nothing. It becomes a bound of the loop."""
    if loop.kind != "serial":
        return TRUE
    guards = [g for g in tile_guards(loop.body, facts, longest=None) if g.is_open]
    ends: dict[Node, Polynomial] = {g.condition: g.corner + g.greatest for g in guards}
    for end in ends.values():
        alike = {condition for condition, other in ends.items() if other.terms == end.terms}
        if loop.var in end.node().vars and _is_guarded(loop.body, alike):
            return simplify(at_least_zero(end), facts)
    return TRUE


def _is_guarded(body: Body, conditions: set[Node]) -> bool:
    def is_idle(statement: Statement) -> bool:
        match statement:
            case If(condition, inner, ()) if not condition.checks:
                return not conditions.isdisjoint(conjuncts(condition)) or _is_guarded(
                    inner, conditions
                )
            case For(_, start, stop, inner):
                return not (start.checks or stop.checks) and _is_guarded(inner, conditions)
            case Let(_, value):
                return not value.checks
        return isinstance(statement, Allocate | Prefetch)

    return all(map(is_idle, body))
