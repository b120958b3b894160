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
`open_tails.py` has the case of symbolic sizes.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import takewhile

from refcomp.ir.algebra import Facts
from refcomp.ir.algebra.simplifier import at_least_zero
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import conjunction, conjuncts
from refcomp.ir.statements import (
    Allocate,
    Body,
    Buffer,
    For,
    Function,
    If,
    Statement,
    Store,
    buffers_used,
    expressions,
    rewrite_statements,
    walk_statements,
)
from refcomp.ir.traversal import walk
from refcomp.lowering.passes.open_tails import open_tails
from refcomp.lowering.passes.simplify import simplified
from refcomp.lowering.passes.tile_guards import TileGuard, tile_guards
from refcomp.lowering.rewrite_with_facts import descend, renamed, transform_function

_VERSIONINGS = 3  # around any one statement; each doubles the code


def separate_tails(function: Function) -> Function:
    """The pass that gives full tiles a version without guards."""
    function = transform_function(function, partial(_rule, budget=_VERSIONINGS))
    if not function.sizes and all(isinstance(param, Buffer) for param in function.params):
        return function
    return replace(function, body=open_tails(function.body, Facts(function.sizes)))


def _rule(statement: Statement, facts: Facts, budget: int) -> list[Statement]:
    if not budget or (isinstance(statement, For) and statement.kind in ("vectorized", "thread")):
        return [statement]
    if isinstance(statement, For):
        inside = facts.within(statement.var, statement.start, statement.stop)
        return [replace(statement, body=_versions(statement, statement.body, inside, budget))]
    return [descend(statement, facts, partial(_rule, budget=budget))]


def _versions(loop: For, body: Body, facts: Facts, budget: int) -> Body:
    """The body of `loop`, with a test for each guard that its variable decides."""
    found = tile_guards(body, facts) if budget else ()
    guards = [g for g in found if loop.var in g.corner.node().vars and not g.is_open]
    if not guards:
        block = descend(If(conjunction(), body), facts, partial(_rule, budget=budget))
        return block.body  # type: ignore[union-attr]
    shared, own = _shared_start(body, loop)
    if shared:
        return _versions(loop, shared, facts, budget) + _versions(loop, own, facts, budget)
    first = max(guards, key=lambda guard: guard.kinds != {"serial"})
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


def _exact_tail(body: Body, guards: list[TileGuard]) -> Body:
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
