"""Replaces the math functions of float32 by arithmetic, which vectorises.

exp(x)    becomes    2**n * polynomial(r),  where  x = n * log(2) + r
"""

from refcomp.ir.nodes import Call, Node
from refcomp.ir.statements import Function
from refcomp.ir.traversal import walk
from refcomp.lowering.approximations import APPROXIMATIONS
from refcomp.lowering.passes.instructions import rewrite_floats
from refcomp.te.expr import Expr


def approximate_math(function: Function, in_float64: bool = True) -> Function:
    """Without `in_float64`, those that take a step in float64 are left as they are."""

    def rule(node: Node) -> Node:
        if isinstance(node, Call) and node.dtype == "float32" and node.op in APPROXIMATIONS:
            new = APPROXIMATIONS[node.op](*map(Expr, node.args)).node
            steps = walk(new, enter=lambda step: step not in node.args)
            return new if in_float64 or all(s.dtype != "float64" for s in steps) else node
        return node

    return rewrite_floats(function, rule)
