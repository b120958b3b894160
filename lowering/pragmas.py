"""The pragma "auto_unroll_max_step": unrolls each loop inside that takes at most so many steps."""

from dataclasses import replace

from refcomp.ir.nodes import Const, Var
from refcomp.ir.statements import Body, For, If, Statement, Store, rewrite_statements
from refcomp.lowering.skeleton import Skeleton


def unroll_short_loops(skeleton: Skeleton, body: Body) -> Body:
    """`body` is the nest of the stage, with what is attached in it."""
    for axis, limit in skeleton.scheme.unroll_limits:
        if (position := skeleton.scheme.position(axis)) is not None:
            outside = {loop.var for loop in skeleton.loops[:position]}
            body = _unrolled(body, limit, outside)
    return body


def _unrolled(body: Body, limit: int, outside: set[Var]) -> Body:
    def rule(statement: Statement) -> Body:
        if isinstance(statement, For) and statement.kind == "serial":
            unrolled = replace(statement, kind="unrolled")
            if statement.var not in outside and _steps((unrolled,)) <= limit:
                return (unrolled,)
        return (statement,)

    return rewrite_statements(body, rule)


def _steps(body: Body) -> float:
    """How many stores `body` becomes. A loop that stays a loop counts as too many."""
    total = 0.0
    for statement in body:
        match statement:
            case For(_, Const(start), Const(stop), inner, "unrolled"):
                total += max(stop - start, 1) * _steps(inner)
            case For(_, _, _, inner, "vectorized") | If(_, inner):
                total += _steps(inner)
            case For():
                return float("inf")
            case Store():
                total += 1
    return total
