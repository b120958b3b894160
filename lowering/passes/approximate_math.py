"""Replaces the math functions of float32 by arithmetic, which vectorises.

exp(x)    becomes    2**n * polynomial(r),  where  x = n * log(2) + r
"""

from refcomp.ir.nodes import Call, Node
from refcomp.ir.statements import Function
from refcomp.lowering.approximations import APPROXIMATIONS
from refcomp.lowering.passes.instructions import rewrite_floats
from refcomp.te.expr import Expr


def approximate_math(function: Function) -> Function:
    def rule(node: Node) -> Node:
        if isinstance(node, Call) and node.dtype == "float32" and node.op in APPROXIMATIONS:
            return APPROXIMATIONS[node.op](*map(Expr, node.args)).node
        return node

    return rewrite_floats(function, rule)
