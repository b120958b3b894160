"""Simplifies every index, and drops the guards that are proved and the loops that do not repeat.

for i in range(4):                          for i in range(4):
    for j in range(1):                          B[i] = A[i]
        if i + j < 8:
            B[i] = A[(4 * i + j) // 4]
"""

from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import TRUE, Const
from refcomp.ir.statements import (
    Assert,
    Body,
    For,
    Function,
    If,
    Statement,
    expressions,
    substitute_in,
    with_expressions,
)
from refcomp.lowering.rewrite_with_facts import descend, transform, transform_function


def simplify_statements(function: Function) -> Function:
    """The pass that simplifies indices, and drops proved guards and loops that do not repeat."""
    return transform_function(function, simplified)


def simplified(statement: Statement, facts: Facts) -> Body:
    statement = with_expressions(statement, lambda node: simplify(node, facts))
    is_pure = not any(node.checks for node in expressions(statement))
    match statement:
        case If(Const(holds), body, orelse):
            return transform(body if holds else orelse, facts, simplified)
        case Assert(condition) if condition is TRUE:
            return ()
        case For(var, start, stop, body, kind) if is_pure and kind != "thread":
            if facts.le(stop, start):
                return ()
            if not start.reads and not (polynomial(stop) - start - 1).terms:
                return transform(substitute_in(body, {var: start}), facts, simplified)
    match statement := descend(statement, facts, simplified):
        case For(body=()) | If(body=(), orelse=()) if is_pure:
            return ()
    return (statement,)
