"""Turns a guard that is a loop's whole body into the loop's bounds, or moves it out of the loop.

    for i in range(32):                     if j < m:
        if o * 32 + i < n and j < m:            for i in range(min(n - o * 32, 32)):
            B[o * 32 + i, j] = 1                    B[o * 32 + i, j] = 1

A serial loop whose test changes from one arm to the other becomes two loops.
"""

from dataclasses import replace
from functools import partial

from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.algebra.facts import opposite, slack
from refcomp.ir.nodes import TRUE, Call, Const, Node, Var, conjunction, conjuncts
from refcomp.ir.statements import Body, For, Function, If, Statement
from refcomp.lowering.rewrite_with_facts import descend, renamed, transform_function


def trim_loops(function: Function) -> Function:
    """The pass that turns guards into the bounds of loops."""
    return transform_function(function, partial(_rule, lanes=frozenset()))


def _rule(statement: Statement, facts: Facts, lanes: frozenset[Var]) -> Body:
    """`lanes` are the vectorized loops around: the bounds of a loop must not differ among them."""
    is_vector = isinstance(statement, For) and statement.kind == "vectorized"
    inner = lanes | {statement.var} if is_vector else lanes  # type: ignore[union-attr]
    statement = descend(statement, facts, partial(_rule, lanes=inner))
    if isinstance(statement, For) and statement.kind != "thread":
        return _trimmed(statement, facts, lanes)
    return (statement,)


def _guarded(conditions: list[Node], body: Body) -> Body:
    condition = conjunction(*conditions)
    return body if condition is TRUE else (If(condition, body),)


def _trimmed(loop: For, facts: Facts, lanes: frozenset[Var]) -> Body:
    match loop.body:
        case (If(condition, body, orelse),) if orelse and loop.kind in ("serial", "unrolled"):
            first = _narrowed(replace(loop, body=body), condition, facts, lanes)
            second = _narrowed(replace(loop, body=orelse), opposite(condition), facts, lanes)
            if first and second and not (loop.start.reads or loop.stop.reads):
                rises = slack(condition).linear_in(loop.var)[0].constant > 0  # type: ignore[index, union-attr]
                ordered = (second, first) if rises else (first, second)
                return _trimmed(ordered[0], facts, lanes) + renamed(
                    _trimmed(ordered[1], facts, lanes)
                )
    outside: list[Node] = []
    inside: list[Node] = []
    body = loop.body
    while len(body) == 1 and isinstance(test := body[0], If) and not test.orelse:
        if test.condition.reads or test.condition.checks:
            break
        body = test.body
        for part in conjuncts(test.condition):
            if loop.var not in part.vars:
                outside.append(part)
            elif narrowed := _narrowed(loop, part, facts, lanes):
                loop = narrowed
            else:
                inside.append(part)
    return _guarded(outside, (replace(loop, body=_guarded(inside, body)),))


def _narrowed(loop: For, condition: Node, facts: Facts, lanes: frozenset[Var]) -> For | None:
    """`loop` over just the iterations in which `condition` holds."""
    claim = None if condition.reads or condition.checks else slack(condition)
    if not claim or lanes & condition.vars or not (parts := claim.linear_in(loop.var)):
        return None
    slope, rest = parts
    if slope.atoms or not slope.constant or loop.var in rest.node().vars:
        return None
    if (step := slope.constant) > 0:
        start = Call("floordiv", (-rest + step - 1).node(), Const(step))
        loop = replace(loop, start=simplify(Call("max", start, loop.start), facts))
    else:
        stop = Call("floordiv", (rest - step).node(), Const(-step))
        loop = replace(loop, stop=simplify(Call("min", stop, loop.stop), facts))
    is_constant = isinstance(loop.start, Const) and isinstance(loop.stop, Const)
    return loop if is_constant or loop.kind in ("serial", "parallel") else None
