"""How often each statement runs, estimated from the bounds of the loops around it.

A loop counts with its longest trip and a guard as always true, so the counts err on the high side.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from refcomp.ir.algebra import Facts, polynomial
from refcomp.ir.nodes import Const, Var
from refcomp.ir.statements import Body, For, If, Statement, Store, While, expressions
from refcomp.ir.traversal import loads

_UNKNOWN_TRIPS = 16  # of a loop whose length comes from data


class Visit(NamedTuple):
    """A statement, the loops and the facts around it, and how many times it is reached."""

    statement: Statement
    loops: tuple[For, ...]
    facts: Facts
    times: int


def facts_at(sizes: Mapping[Var, int]) -> Facts:
    """The facts that give each size its value."""
    facts = Facts()
    for var, value in sizes.items():
        facts = facts.binding(var, Const(value))
    return facts


def visits(
    body: Body, facts: Facts, loops: tuple[For, ...] = (), times: int = 1
) -> Iterator[Visit]:
    """Every statement, in the order of the text. An `else` counts as never taken."""
    for statement in body:
        yield Visit(statement, loops, facts, times)
        match statement:
            case For(var, start, stop, inner):
                inside = facts.within(var, start, stop)
                yield from visits(
                    inner, inside, (*loops, statement), times * trips(statement, facts)
                )
            case While(_, inner):
                yield from visits(inner, facts, loops, times * _UNKNOWN_TRIPS)
            case If(_, inner, orelse):
                yield from visits(inner, facts, loops, times)
                yield from visits(orelse, facts, loops, 0)


def trips(loop: For, facts: Facts) -> int:
    """The most iterations that `loop` makes."""
    if loop.start.reads or loop.stop.reads:
        return _UNKNOWN_TRIPS
    longest = max(facts.interval(polynomial(loop.stop) - loop.start)[1], 0)
    return longest if longest < 2**31 else _UNKNOWN_TRIPS


def accesses(body: Body, facts: Facts) -> int:
    """About how many elements one run of `body` loads and stores."""
    return sum(
        visit.times * (1 + len(loads(*expressions(visit.statement))))
        for visit in visits(body, facts)
        if isinstance(visit.statement, Store)
    )
