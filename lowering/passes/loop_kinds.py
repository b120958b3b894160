"""Leaves one parallel and one vectorized loop around any statement, which is what a CPU has.

for i in parallel(m):                   for i in parallel(m):
    for j in parallel(n):                   for j in range(n):
        for k in vectorized(4):                 for k in unrolled(4):
            for l in vectorized(8): ...             for l in vectorized(8): ...
"""

from dataclasses import replace

from refcomp.ir.nodes import Const
from refcomp.ir.statements import Body, For, Function, Statement, walk_statements, with_bodies

_SHORT = 8  # a vectorized loop that gives way to an inner one is unrolled, if it is this short


def settle_loop_kinds(function: Function) -> Function:
    return replace(function, body=_settled(function.body, may_fork=True))


def _settled(body: Body, may_fork: bool) -> Body:
    return tuple(_statement(statement, may_fork) for statement in body)


def _statement(statement: Statement, may_fork: bool) -> Statement:
    match statement:
        case For(kind="parallel") if not may_fork:
            statement = replace(statement, kind="serial")
        case For(_, Const(start), Const(stop), body, "vectorized"):
            if any(isinstance(s, For) and s.kind == "vectorized" for s in walk_statements(body)):
                statement = replace(
                    statement, kind="unrolled" if stop - start <= _SHORT else "serial"
                )
        case For(_, Const(), Const()):
            pass
        case For(kind="vectorized" | "unrolled"):
            statement = replace(statement, kind="serial")
    if isinstance(statement, For) and statement.kind in ("parallel", "vectorized"):
        may_fork = False
    return with_bodies(statement, lambda inner: _settled(inner, may_fork))
