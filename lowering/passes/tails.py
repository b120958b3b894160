"""Gives full tiles a version of their own, with no guard in it.

    for o in range(3):                      for o in range(3):
        for i in vectorized(4):                 if o < 2:
            if o * 4 + i < 10:                      for i in vectorized(4):
                B[o * 4 + i] = 1                        B[o * 4 + i] = 1
                                                else:
                                                    for i in vectorized(4):
                                                        if i < 2:
                                                            B[8 + i] = 1

A tile is made of vectorized and unrolled loops and the short ones beside them, which all need a
constant extent to be fast. Other guards are left for `trim_loops` to turn into bounds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from refcomp.ir.algebra import Facts, Polynomial
from refcomp.ir.algebra.facts import slack
from refcomp.ir.algebra.simplifier import at_least_zero
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import Const, Node, conjunction, conjuncts
from refcomp.ir.statements import (
    Allocate,
    Barrier,
    Body,
    For,
    Function,
    If,
    Let,
    Statement,
    Store,
    buffers_used,
    expressions,
    rewrite_statements,
    walk_statements,
)
from refcomp.ir.traversal import walk
from refcomp.lowering.context import descend, renamed, transform_function
from refcomp.lowering.passes.simplify import simplified

_SHORT = 16  # iterations
_VERSIONINGS = 3  # around any one statement; each doubles the code


@dataclass(frozen=True)
class _Guard:
    """`condition` means `corner + offset >= 0`. Only `offset` changes in a tile: from `least`."""

    condition: Node
    corner: Polynomial
    offset: Polynomial
    least: int
    greatest: int
    is_marked: bool


def separate_tails(function: Function) -> Function:
    """The pass that gives full tiles a version without guards."""
    return transform_function(function, partial(_rule, budget=_VERSIONINGS))


def _rule(statement: Statement, facts: Facts, budget: int) -> list[Statement]:
    if not budget or (isinstance(statement, For) and statement.kind in ("vectorized", "thread")):
        return [statement]
    if isinstance(statement, For):
        inside = facts.within(statement.var, statement.start, statement.stop)
        return [replace(statement, body=_versions(statement, statement.body, inside, budget))]
    return [descend(statement, facts, partial(_rule, budget=budget))]


def _versions(loop: For, body: Body, facts: Facts, budget: int) -> Body:
    """The body of `loop`, with a test for each guard that its variable decides."""
    guards = [g for g in _guards(body, facts) if loop.var in g.corner.node().vars] if budget else []
    if not guards:
        block = descend(If(conjunction(), body), facts, partial(_rule, budget=budget))
        return block.body  # type: ignore[union-attr]
    shared, own = _shared_start(body, loop)
    if shared:
        return _versions(loop, shared, facts, budget) + _versions(loop, own, facts, budget)
    first = max(guards, key=lambda guard: guard.is_marked)
    alike = [g for g in guards if (g.corner + g.least).terms == (first.corner + first.least).terms]
    full = at_least_zero(first.corner + first.least)
    both = simplified(If(full, body, renamed(_exact_tail(body, alike))), facts)
    if len(both) != 1 or not isinstance(test := both[0], If):
        return both
    partial_tile = at_least_zero(-first.corner - first.least - 1)
    return (
        If(
            test.condition,
            _versions(loop, test.body, facts.assuming(full), budget - 1),
            _versions(loop, test.orelse, facts.assuming(partial_tile), budget - 1),
        ),
    )


def _shared_start(body: Body, loop: For) -> tuple[Body, Body]:
    """The leading loops that would be the same in every version, with their buffers; the rest."""

    def is_indifferent(statement: Statement) -> bool:
        inside = list(walk_statements([statement]))
        roots = [root for each in inside for root in expressions(each)]
        return all(isinstance(each, For | Allocate | Store) for each in inside) and not any(
            node.dtype == "bool" or getattr(node, "op", "") in ("min", "max")
            for node in walk(*roots, enter=lambda node: loop.var in node.vars)
            if all(arg.dtype == INDEX for arg in node.args)
        )

    start = tuple(takewhile(is_indifferent, body))
    used = buffers_used(start)
    if not any(isinstance(statement, For) for statement in start):
        return (), body
    later = tuple(s for s in start if isinstance(s, Allocate) and s.buffer not in used)
    return tuple(s for s in start if s not in later), later + body[len(start) :]


def _guards(body: Body, facts: Facts) -> Iterator[_Guard]:
    """The guards that hold throughout some tiles, and not throughout others."""
    statements = list(walk_statements(body))
    conditions = [c for s in statements if isinstance(s, If) for c in conjuncts(s.condition)]
    kinds = {s.kind for s in statements if isinstance(s, For)}
    if not kinds & {"vectorized", "unrolled"} or any(isinstance(s, Barrier) for s in statements):
        return
    inner = {s.var: s for s in statements if isinstance(s, For | Let)}
    for condition in dict.fromkeys(conditions):
        loops = [inner[var] for var in condition.vars if var in inner]
        claim = None if condition.reads or condition.checks else slack(condition)
        if not claim or not loops or not all(map(_is_tile_loop, loops)):
            continue
        offset = claim.where(lambda monomial, _: any(v in inner for a in monomial for v in a.vars))
        if not offset.node().vars <= inner.keys():
            continue
        tile = Facts()
        for loop in loops:
            tile = tile.within(loop.var, loop.start, loop.stop)  # type: ignore[union-attr]
        least, greatest = tile.interval(offset)
        if not facts.le(claim - offset + least, -1):
            is_marked = any(loop.kind != "serial" for loop in loops)  # type: ignore[union-attr]
            yield _Guard(condition, claim - offset, offset, least, greatest, is_marked)


def _is_tile_loop(loop: For | Let) -> bool:
    match loop:
        case For(_, Const(start), Const(stop), _, kind):
            return kind in ("vectorized", "unrolled") or (
                kind == "serial" and stop - start <= _SHORT
            )
    return False


def _exact_tail(body: Body, guards: list[_Guard]) -> Body:
    """`body` for tiles that are not full. If only one of those has work, its size is a constant."""
    exact = {}
    for guard in guards:
        constant = guard.corner.constant
        step = math.gcd(*(guard.corner - constant).terms.values())
        last = -((guard.greatest + constant) // step)  # of `tiles` that has any work
        if (last + 1) * step + constant + guard.least >= 0:
            tiles = (guard.corner - constant).divided(step)
            within = at_least_zero(guard.offset + (last * step + constant))
            exact[guard.condition] = conjunction(at_least_zero(tiles - last), within)

    def rule(statement: Statement) -> list[Statement]:
        if isinstance(statement, If):
            parts = [exact.get(part, part) for part in conjuncts(statement.condition)]
            return [replace(statement, condition=conjunction(*parts))]
        return [statement]

    return rewrite_statements(body, rule)
