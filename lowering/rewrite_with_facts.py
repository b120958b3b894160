"""The walk that most passes share: from the outside in, with the facts that hold at each statement.

Inside `for i in range(n)`, for example, a rule is told that `0 <= i < n`.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.algebra.facts import opposite
from refcomp.ir.nodes import Node, Var
from refcomp.ir.statements import (
    Allocate,
    Assert,
    Body,
    For,
    Function,
    If,
    Let,
    Statement,
    While,
    replace_buffers,
    rewrite_statements,
    substitute_in,
    walk_statements,
)

# A rule gives the statements that replace one. It calls `descend` to reach those inside.
Rule = Callable[[Statement, Facts], Iterable[Statement]]


def transform(body: Body, facts: Facts, rule: Rule) -> Body:
    """`body` with `rule` applied to each of its own statements."""
    result: list[Statement] = []
    for statement in body:
        result += rule(statement, facts)
        match statement:
            case Assert(condition):
                facts = facts.assuming(simplify(condition, facts))
            case Let(var, value):
                facts = facts.binding(var, value)
    return tuple(result)


def descend(statement: Statement, facts: Facts, rule: Rule) -> Statement:
    """`statement` with `rule` applied to the statements of its bodies."""
    match statement:
        case For(var, start, stop, body):
            return replace(statement, body=transform(body, facts.within(var, start, stop), rule))
        case While(_, body):
            return replace(statement, body=transform(body, facts, rule))
        case If(condition, body, orelse):
            test = simplify(condition, facts)
            return If(
                condition,
                transform(body, facts.assuming(test), rule),
                orelse and transform(orelse, facts.assuming(opposite(test)), rule),
            )
    return statement


def transform_function(function: Function, rule: Rule) -> Function:
    """`function` with `rule` applied to its body."""
    return replace(function, body=transform(function.body, Facts(function.sizes), rule))


def renamed(body: Body) -> Body:
    """A copy of `body` with variables and buffers of its own, which can stand beside it."""
    variables: dict[Var, Node] = {}
    buffers = {}
    for statement in walk_statements(body):
        match statement:
            case For(var) | Let(var):
                variables[var] = Var(var.name, var.dtype, var.lanes)
            case Allocate(buffer):
                buffers[buffer] = replace(buffer)

    def rebind(statement: Statement) -> list[Statement]:
        if isinstance(statement, For | Let):
            return [replace(statement, var=variables[statement.var])]  # type: ignore[arg-type]
        return [statement]

    body = rewrite_statements(substitute_in(body, variables), rebind)
    return replace_buffers(body, buffers) if buffers else body
