"""Rewrites arithmetic into the forms that are one machine instruction each."""

import math
from collections.abc import Callable
from dataclasses import replace

from refcomp.ir.dot_products import DOT_PRODUCTS, NOUGHT, spelt_out
from refcomp.ir.nodes import Call, Const, Node, Select
from refcomp.ir.statements import Function, map_expressions
from refcomp.ir.traversal import rewrite


def rewrite_floats(function: Function, rule: Callable[[Node], Node]) -> Function:
    """`function` with each float32 and float64 expression passed through `rule`."""

    def on_floats(node: Node) -> Node:
        return rule(node) if node.dtype in ("float32", "float64") else node

    return replace(function, body=map_expressions(function.body, lambda n: rewrite(n, on_floats)))


def fuse_multiply_add(function: Function) -> Function:
    """`c + a * b` becomes `fma(a, b, c)`, which may round once and not twice."""

    def rule(node: Node) -> Node:
        match node:
            case Call("add", (c, Call("mul", (a, b)))) | Call("add", (Call("mul", (a, b)), c)):
                return Call("fma", a, b, c)
        return node

    return rewrite_floats(function, rule)


def select_against_constants(function: Function) -> Function:
    """`max(x, 0.0)` becomes `0.0 if x < 0.0 else x`, which keeps a NaN with no test for one."""

    def rule(node: Node) -> Node:
        match node:
            case Call("max" | "min" as op, (x, Const() as limit) | (Const() as limit, x)):
                if not math.isnan(limit.value):
                    return Select(
                        Call("lt", *((x, limit) if op == "max" else (limit, x))), limit, x
                    )
        return node

    return rewrite_floats(function, rule)


def fuse_dot_products(function: Function) -> Function:
    """`c + dot(0, a, b)` becomes `dot(c, a, b)`."""

    def rule(node: Node) -> Node:
        match node:
            case Call("add", (c, Call(op, (start, a, b)))) if op in DOT_PRODUCTS:
                if start is NOUGHT:
                    return Call(op, c, a, b)
        return node

    return replace(function, body=map_expressions(function.body, lambda n: rewrite(n, rule)))


def spell_out_dot_products(function: Function) -> Function:
    """For a target that cannot ask for their instructions."""
    return replace(function, body=map_expressions(function.body, spelt_out))
