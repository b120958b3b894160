"""Bounding how much code unrolling may make.

An unrolled loop stays a loop in the source, and LLVM copies its body. Inner loops are served
first, since they are what keeps a tile in registers; a loop past the budget becomes serial.
"""

from dataclasses import replace

from refcomp.ir import traversal
from refcomp.ir.dtypes import INDEX, itemsize
from refcomp.ir.nodes import Const, Node
from refcomp.ir.statements import Body, For, If, Statement, While, expressions

MAX_INSTRUCTIONS = 4000  # roughly, in one unrolled loop
_REGISTER_BYTES = 64


def limit_unrolling(body: Body) -> Body:
    """`body` with only those loops unrolled that fit the budget."""
    return _limit(body)[0]


def _limit(body: Body) -> tuple[Body, int]:
    result: list[Statement] = []
    total = 0
    for statement in body:
        size = 1 + sum(map(_instructions, traversal.walk(*expressions(statement))))
        if isinstance(statement, For | While | If):
            inner, inner_size = _limit(statement.body)
            statement, size = replace(statement, body=inner), size + inner_size
        match statement:
            case If(orelse=orelse):
                inner, inner_size = _limit(orelse)
                statement, size = replace(statement, orelse=inner), size + inner_size
            case For(_, Const(start), Const(stop), kind="unrolled") if (
                stop - start
            ) * size <= MAX_INSTRUCTIONS:
                size *= max(stop - start, 0)
            case For(kind="unrolled"):
                statement = replace(statement, kind="serial")
        result.append(statement)
        total += size
    return tuple(result), total


def _instructions(node: Node) -> int:
    if not node.args or node.dtype == INDEX:  # subscripts mostly fold into addresses
        return 0
    return -(-node.lanes * itemsize(node.dtype) // _REGISTER_BYTES)
