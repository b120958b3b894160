"""Lets both arms of a conditional run, by masking each load and check that must not happen.

    B[i] = A[i - 1] if 0 < i else 0.0    becomes    B[i] = masked(A[i - 1], 0 < i) if 0 < i else 0.0

A load that is proved in range is harmless, and stays as it is. An `if` becomes a mask only where
it differs between the lanes of a vector.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial

from refcomp.ir.algebra import Facts
from refcomp.ir.nodes import TRUE, Checked, Const, Load, Node, Select, Var, conjunction, negation
from refcomp.ir.statements import (
    Allocate,
    Body,
    For,
    Function,
    If,
    Let,
    Statement,
    Store,
    walk_statements,
    with_expressions,
)
from refcomp.ir.traversal import rewrite, walk
from refcomp.lowering.context import descend, transform, transform_function
from refcomp.lowering.subscripts import unproved


def mask_conditionals(function: Function) -> Function:
    return transform_function(function, partial(_rule, lane=None, mask=TRUE))


def _rule(statement: Statement, facts: Facts, lane: Var | None, mask: Node) -> Body:
    """`lane` is the variable of the vectorized loop around, and `mask` says which lanes run."""
    is_risky = cache(partial(_is_risky, facts=facts))
    statement = with_expressions(statement, lambda node: _eager(node, mask, is_risky))
    if mask is not TRUE and not isinstance(statement, Store):
        statement = with_expressions(statement, partial(_zero_outside, mask))
    match statement:
        case For(var, kind="vectorized"):
            if not all(
                isinstance(s, For | If | Let | Allocate | Store)
                for s in walk_statements(statement.body)
            ):
                return (
                    descend(
                        replace(statement, kind="serial"),
                        facts,
                        partial(_rule, lane=None, mask=mask),
                    ),
                )
            lane = var
        case If(condition, body, orelse) if lane and _may_vary(condition, lane):
            held: Body = ()
            if condition.reads:  # the body may change what it reads
                held = (Let(name := Var("taken", "bool"), condition),)
                condition = name
            for arm, taken in ((body, condition), (orelse, negation(condition))):
                held += transform(
                    arm, facts, partial(_rule, lane=lane, mask=conjunction(mask, taken))
                )
            return held
        case Store():
            return (replace(statement, mask=conjunction(mask, statement.mask)),)
    return (descend(statement, facts, partial(_rule, lane=lane, mask=mask)),)


def _zero_outside(mask: Node, node: Node) -> Node:
    """A lane that does not run may read what was never written. That must not bound a loop."""
    return Select(mask, node, Const(0, node.dtype)) if node.reads else node


def _may_vary(condition: Node, lane: Var) -> bool:
    return condition.reads or any(var is lane or var.dtype != lane.dtype for var in condition.vars)


def _is_risky(node: Node, facts: Facts) -> bool:
    if isinstance(node, Load):
        return node.checks or bool(unproved(node, facts))
    return isinstance(node, Checked)


def _touches_memory(node: Node) -> bool:
    return node.reads or node.checks


def _masked(root: Node, mask: Node, chosen: Collection[Node]) -> Node:
    done: dict[Node, Node] = {}
    for node in walk(root, enter=_touches_memory) if chosen else ():
        args = [done.get(arg, arg) for arg in node.args]
        if node in chosen:
            args[-1] = conjunction(mask, args[-1])
        done[node] = node.with_args(args)
    return done.get(root, root)


def _eager(root: Node, mask: Node, is_risky: Callable[[Node], bool]) -> Node:
    """`root` such that evaluating all of it is safe, and reads nothing risky outside `mask`."""

    def risky(node: Node) -> set[Node]:
        return set(filter(is_risky, walk(node, enter=_touches_memory)))

    certain, pending = set(), [root]  # what is evaluated whichever way the conditionals go
    while pending:
        if (node := pending.pop()) not in certain and _touches_memory(node):
            certain.add(node)
            pending += [node.condition] if isinstance(node, Select) else node.args

    def rule(node: Node) -> Node:
        if not isinstance(node, Select):
            return node
        test, if_true, if_false = map(risky, node.args)
        return Select(
            node.condition,
            _masked(node.if_true, node.condition, if_true - if_false - test - certain),
            _masked(node.if_false, negation(node.condition), if_false - if_true - test - certain),
        )

    if any(is_risky(node) for node in walk(root, enter=_touches_memory) if node not in certain):
        root = rewrite(root, rule, enter=_touches_memory)
    return root if mask is TRUE else _masked(root, mask, risky(root))
