"""Arithmetic on integer and bool constants, for folding. Float operations are never folded."""

import operator
from collections.abc import Callable, Mapping

from refcomp.ir.dtypes import INDEX, integer_range, is_float
from refcomp.ir.nodes import TYPICAL_SIZE, Call, Cast, Const, Node, Select, Var
from refcomp.ir.traversal import walk


def _truncdiv(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


EXACT: dict[str, Callable[..., int]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{op: getattr(operator, op) for op in ("eq", "ne", "lt", "le")},
    **{"min": min, "max": max, "and": operator.and_, "or": operator.or_},
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - b * _truncdiv(a, b) if b else 0,
}
ARITIES = {op: 1 if op in ("neg", "abs", "not") else 2 for op in EXACT}


def fits(value: int, dtype: str) -> bool:
    """Whether an integer or bool dtype holds `value`."""
    least, greatest = integer_range(dtype)
    return least <= value <= greatest


def fold(node: Node) -> Node:
    """`node` as a constant, if its operands are constants and the result does not wrap.

    One that would wrap is kept, because in a subscript it is widened first and then does not.
    """
    if isinstance(node, Select) and isinstance(node.condition, Const):
        return node.if_true if node.condition.value else node.if_false
    if not all(isinstance(arg, Const) and not is_float(arg.dtype) for arg in node.args):
        return node
    values = [arg.value for arg in node.args]  # type: ignore[attr-defined]
    match node:
        case Call(op) if op in EXACT:
            value = EXACT[op](*values)
        case Cast() if not is_float(node.dtype):
            value = values[0]
        case _:
            return node
    return Const(value, node.dtype) if node.dtype == INDEX or fits(value, node.dtype) else node


def exact(root: Node) -> Node | None:
    """An integer or a condition as arithmetic on indices, which does not wrap.

    It is None if floats, data or bit patterns are involved.
    """
    done: dict[Node, Node] = {}
    for node in walk(root):
        if node.dtype not in (INDEX, "int32", "int64", "bool") or node.reads:
            return None
        args, is_number = [done[arg] for arg in node.args], node.dtype != "bool"
        match node:
            case Const(value):
                done[node] = Const(value) if is_number else node
            case Cast() if args[0].dtype == "bool":
                done[node] = Select(args[0], Const(1), Const(0)) if is_number else args[0]
            case Cast():
                done[node] = args[0] if is_number else Call("ne", args[0], Const(0))
            case Call(op) if op in EXACT:
                done[node] = node.with_args(args)
            case Select() | Var():
                done[node] = node.with_args(args)
            case _:
                return None
    return done[root]


def value_at(root: Node, values: Mapping[Var, int]) -> int:
    """The value of what `exact` gave, for a value of each variable."""
    done: dict[Node, int] = {}
    for node in walk(root):
        args = [done[arg] for arg in node.args]
        match node:
            case Const(value):
                done[node] = value
            case Var():
                done[node] = values[node]
            case Call(op):
                done[node] = EXACT[op](*args)
            case _:
                done[node] = args[1] if args[0] else args[2]
    return done[root]


def likely_value(extent: Node) -> int:
    """The value of an extent when each size has its likely value."""
    index = exact(extent)
    return value_at(index, {var: var.likely for var in index.vars}) if index else TYPICAL_SIZE
