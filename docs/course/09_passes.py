"""Lesson 9: a pass is a function from loop IR to loop IR that keeps its meaning.

The real thing: lowering/pipeline.py lists the passes, and lowering/passes/ has a file for each.
"""

from dataclasses import replace

from grading import grade

import refcomp as rc
from refcomp import ir, te
from refcomp.lowering import DEFAULT_PASSES

A = te.placeholder((8,), "int32", name="A")
B = te.compute((8,), lambda i: A[i] * 8 + A[i] // 4 + A[i] % 4, name="B")
s = te.create_schedule(B.op)


def on_every_node(function, rule):
    """Nodes never change. `rewrite` builds a new tree from the leaves up, by `rule`."""
    body = ir.map_expressions(function.body, lambda node: ir.rewrite(node, rule))
    return replace(function, body=body)


def shift_for_multiply(function):
    def rule(node):
        match node:
            case ir.Call("mul", (x, ir.Const(8))) if node.dtype == "int32":
                return ir.Call("shl", x, ir.Const(3, "int32"))
        return node

    return on_every_node(function, rule)


passes = [*DEFAULT_PASSES, shift_for_multiply]
print(rc.lower(s, [A, B], passes=passes))

# `verify` runs the IR after every pass against the oracle.
print(rc.verify(s, [A, B], passes=passes))


# This one looks harmless, but the two divisions differ on negative numbers.
def truncate_for_floor(function):
    def rule(node):
        is_floor = isinstance(node, ir.Call) and node.op == "floordiv"
        return ir.Call("truncdiv", *node.args) if is_floor else node

    return on_every_node(function, rule)


try:
    rc.verify(s, [A, B], passes=[*passes, truncate_for_floor])
except rc.MismatchError as error:
    print(error)


def mask_for_remainder(function):
    """Exercise: replace each int32 "floormod" by a power of two with an "and"."""
    raise NotImplementedError


def judge(answer):
    C = te.compute((8,), lambda i: A[i] % 4 + A[i] % 16 + A[i] % 6, name="C")
    program = te.create_schedule(C.op), [A, C]
    rc.verify(*program, passes=[*DEFAULT_PASSES, answer])
    text = str(rc.lower(*program, passes=[*DEFAULT_PASSES, answer]))
    assert text.count("%") == 1, f"only the remainder by 6 should be left:\n{text}"


grade(mask_for_remainder, judge)
