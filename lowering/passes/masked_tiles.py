"""Does not work out a tile of sums of which a mask hides every element, as in causal attention.

S = allocate(...)                            if 8 * t <= i:     the least j that the loop takes
... sum into S ...                               ... as before ...
for j in range(8 * t, 8 * t + 8):            else:
    M[i, j] = S[j] if j <= i else -inf           for j in range(8 * t, 8 * t + 8): M[i, j] = -inf
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from refcomp.ir.algebra import Facts, Relaxation, simplify
from refcomp.ir.algebra.facts import opposite, slack
from refcomp.ir.nodes import TRUE, ZERO, Call, Node, Select, conjunction, conjuncts
from refcomp.ir.statements import (
    Allocate,
    Body,
    Buffer,
    For,
    Function,
    If,
    Statement,
    Store,
    expressions,
    rewrite_statements,
    walk_statements,
)
from refcomp.ir.traversal import loads
from refcomp.lowering.rewrite_with_facts import descend, renamed, transform_function


def skip_masked_tiles(function: Function) -> Function:
    def rule(loop: Statement, facts: Facts) -> Body:
        if isinstance(loop, For) and (tile := _masked_tile(loop)):
            inside, rest = facts.within(loop.var, loop.start, loop.stop), loop.body[1:]
            shown = dict.fromkeys(_may_show(tile, rest, inside, ()))
            test = simplify(reduce(partial(Call, "or"), shown), inside)
            if test is not TRUE:
                hidden = renamed(rewrite_statements(rest, partial(_without, tile)))
                return (replace(loop, body=(If(test, loop.body, hidden),)),)
        return (descend(loop, facts, rule),)

    # Most functions have no such tile, and need no facts.
    has_tile = any(map(_masked_tile, walk_statements(function.body)))
    return transform_function(function, rule) if has_tile else function


def _masked_tile(loop: Statement) -> Buffer | None:
    """The buffer that a loop allocates first, if it is a masked sum."""
    match loop:
        case For(body=(Allocate(tile), *_)) if _is_masked_sum(tile, loop.body[1:]):
            return tile
    return None


def _reads(tile: Buffer, *nodes: Node) -> bool:
    return any(load.source is tile for load in loads(*nodes))


def _mask_of(tile: Buffer, statement: Statement) -> tuple[Node, Node] | None:
    """When a store reads the tile, and what it stores otherwise."""
    match statement:
        case Store(buffer, indices, Select(test, first, second), mask) if buffer is not tile:
            for shows, shown, other in ((test, first, second), (opposite(test), second, first)):
                if _reads(tile, shown) and not _reads(tile, test, other, mask, *indices):
                    return shows, other
    return None


def _is_masked_sum(tile: Buffer, body: Body) -> bool:
    """Whether `body` only sums into the tile and reads it through masks, and cannot fail."""
    is_sum = is_read = False
    for statement in walk_statements(body):
        nodes = expressions(statement)
        if not isinstance(statement, For | If | Store) or any(node.checks for node in nodes):
            return False
        if isinstance(statement, Store) and statement.buffer is tile:
            is_sum |= _reads(tile, *nodes)
        elif _mask_of(tile, statement):
            is_read = True
        elif _reads(tile, *nodes):
            return False
    return is_sum and is_read


def _may_show(tile: Buffer, body: Body, facts: Facts, loops: tuple[For, ...]) -> Iterator[Node]:
    """For each store that reads the tile, a test that holds if any turn of `loops` does."""
    for statement in body:
        if isinstance(statement, For):
            yield from _may_show(tile, statement.body, facts, (*loops, statement))
        elif isinstance(statement, If):
            yield from _may_show(tile, statement.body + statement.orelse, facts, loops)
        elif found := _mask_of(tile, statement):
            relaxation = Relaxation(facts)
            for loop in loops:
                relaxation.relax(loop.var, loop.start, loop.stop)
            yield conjunction(*(_at_best(test, relaxation) for test in conjuncts(found[0])))


def _at_best(test: Node, relaxation: Relaxation) -> Node:
    if test.reads or (room := slack(test)) is None:
        return TRUE
    return Call("le", ZERO, relaxation.bounds(room.node())[1].node())


def _without(tile: Buffer, statement: Statement) -> Body:
    match statement:
        case Store(buffer) if buffer is tile:
            return ()
        case For(body=()) | If(body=(), orelse=()):
            return ()
        case Store() if found := _mask_of(tile, statement):
            return (replace(statement, value=found[1]),)
    return (statement,)
