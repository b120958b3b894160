"""Rewrites arithmetic into the forms that are one machine instruction each."""

import math
from collections.abc import Callable
from dataclasses import replace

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


def products_of_halves(a: Node, b: Node) -> Node:
    """The product of the low halves of two int32, plus that of the high halves, all signed."""
    half = Const(16, "int32")
    low = [Call("shr", Call("shl", word, half), half) for word in (a, b)]
    high = [Call("shr", word, half) for word in (a, b)]
    return Call("add", Call("mul", *low), Call("mul", *high))


def fuse_products_of_halves(function: Function) -> Function:
    """What `products_of_halves` spells out becomes `dot_halves(a, b)`."""

    def rule(node: Node) -> Node:
        match node:
            case Call("add", (_, Call("mul", (Call("shr", (a, _)), Call("shr", (b, _)))))):
                if node.dtype == "int32" and node is products_of_halves(a, b):
                    return Call("dot_halves", a, b)
        return node

    return replace(function, body=map_expressions(function.body, lambda n: rewrite(n, rule)))
