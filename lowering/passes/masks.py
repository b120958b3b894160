"""Lets both arms of a conditional run, by masking each load and check that must not happen.

    B[i] = A[i - 1] if 0 < i else 0.0    becomes    B[i] = masked(A[i - 1], 0 < i) if 0 < i else 0.0

A load that is proved in range is harmless, and stays as it is. An `if` becomes a mask only where
it differs between the lanes of a vector.
"""

from dataclasses import replace
from functools import partial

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
from refcomp.lowering.rewrite_with_facts import descend, transform, transform_function
from refcomp.lowering.subscript_checks import unproved

_MASKABLE = (For, If, Let, Allocate, Store)


def mask_conditionals(function: Function) -> Function:
    return transform_function(function, partial(_rule, lane=None, mask=TRUE))


def _rule(statement: Statement, facts: Facts, lane: Var | None, mask: Node) -> Body:
    """`lane` is the variable of the vectorized loop around, and `mask` says which lanes run."""
    risks = _Risks(facts)
    statement = with_expressions(statement, lambda node: _eager(node, mask, risks))
    if mask is not TRUE and not isinstance(statement, Store):
        statement = with_expressions(statement, partial(_zero_outside, mask))
    match statement:
        case For(var, kind="vectorized"):
            if all(isinstance(inner, _MASKABLE) for inner in walk_statements(statement.body)):
                lane = var
            else:
                statement, lane = replace(statement, kind="serial"), None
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


def _touches_memory(node: Node) -> bool:
    return node.reads or node.checks


class _Risks:
    """The risky loads and checks beneath each node, worked out once however many arms hold it."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._beneath: dict[Node, frozenset[Node]] = {}

    def _is_risky(self, node: Node) -> bool:
        if isinstance(node, Load):
            return node.checks or bool(unproved(node, self._facts))
        return isinstance(node, Checked)

    def __call__(self, root: Node) -> frozenset[Node]:
        beneath, none = self._beneath, frozenset[Node]()
        for node in walk(root, enter=lambda n: _touches_memory(n) and n not in beneath):
            own = frozenset([node]) if self._is_risky(node) else none
            beneath[node] = own.union(*(beneath.get(arg, none) for arg in node.args))
        return beneath.get(root, none)

    def masked(self, root: Node, mask: Node, chosen: frozenset[Node]) -> Node:
        done: dict[Node, Node] = {}
        for node in walk(root, enter=lambda n: not chosen.isdisjoint(self(n))):
            args = [done.get(arg, arg) for arg in node.args]
            if node in chosen:
                args[-1] = conjunction(mask, args[-1])
            done[node] = node.with_args(args)
        return done.get(root, root)


def _eager(root: Node, mask: Node, risks: _Risks) -> Node:
    """`root` such that evaluating all of it is safe, and reads nothing risky outside `mask`."""
    certain, pending = set(), [root]  # what is evaluated whichever way the conditionals go
    while pending:
        if (node := pending.pop()) not in certain and _touches_memory(node):
            certain.add(node)
            pending += [node.condition] if isinstance(node, Select) else node.args

    def rule(node: Node) -> Node:
        if not isinstance(node, Select):
            return node
        test, if_true, if_false = map(risks, node.args)
        return Select(
            node.condition,
            risks.masked(node.if_true, node.condition, if_true - if_false - test - certain),
            risks.masked(
                node.if_false, negation(node.condition), if_false - if_true - test - certain
            ),
        )

    if any(
        risks(node.if_true) or risks(node.if_false) for node in certain if isinstance(node, Select)
    ):
        root = rewrite(root, rule, enter=_touches_memory)
    return root if mask is TRUE else risks.masked(root, mask, risks(root))
