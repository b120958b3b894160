"""How operands get their dtypes: weak literals, promotion, and the widening of subscripts."""

import math
from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np

from refcomp.errors import ExprError
from refcomp.ir import dtypes, operations
from refcomp.ir.constants import fits, fold
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import Call, Cast, Const, Node, Select, cast
from refcomp.ir.traversal import walk

Literal = bool | int | float
_WIDENED = frozenset(("add", "sub", "mul", "neg", "abs", "min", "max", "shl", "shr", "and", "or"))
_WIDENED |= {"xor", *operations.DIVISIONS}

# Set only for scripts from before TVM 0.6, in which `/` on integers truncated.
integers_divide = ContextVar("integers_divide", default=False)


def constant(value: Literal, dtype: str) -> Const:
    """The constant of `dtype` nearest to `value`."""
    if dtypes.is_float(dtype):
        with np.errstate(all="ignore"):
            return Const(float(np.array(float(value)).astype(dtypes.to_numpy(dtype))), dtype)
    if not math.isfinite(value) or not fits(int(value), dtype):
        raise ExprError(f"the constant {value} does not fit in {dtype}")
    return Const(value, dtype)


def _holds(dtype: str, value: Literal) -> bool:
    if isinstance(value, bool) or dtype == "bool":
        return isinstance(value, bool) and dtype == "bool"
    if not dtypes.is_float(dtype):
        return isinstance(value, int) and fits(value, dtype)
    if isinstance(value, float) and not math.isfinite(value):
        return repr(constant(value, dtype).value) == repr(value)
    limits = dtypes.float_limits(dtype)
    # The margin lets a decimal spelling of the largest value, such as 3.4028235e38, round to it.
    margin = 1 + float(limits.eps) / 4
    return float(limits.min) * margin <= value <= float(limits.max) * margin


def literal(value: Literal, partner: str | None = None) -> Const:
    """A Python number as a constant: in its partner's dtype if it fits, else in a default one."""
    as_float = isinstance(value, float) or (partner and dtypes.is_float(partner))
    defaults = ("float32", "float64") if as_float else ("int32", "int64", "uint64")
    for dtype in (partner, "bool", *defaults):
        if dtype and _holds(dtype, value):
            return constant(value, dtype)
    raise ExprError(f"the constant {value} does not fit in 64 bits")


def convert(node: Node, dtype: str) -> Node:
    """`node` as a `dtype`. A constant that converts without loss stays a constant."""
    if isinstance(node, Const) and dtypes.is_float(dtype) and _holds(dtype, node.value):
        converted = constant(node.value, dtype)
        if converted.value == node.value:
            return converted
    return node if node.dtype == dtype else fold(Cast(node, dtype))


def unify(operands: Sequence[Node | Literal]) -> list[Node]:
    """The operands in their one common dtype."""
    common: str | None = None
    for operand in sorted(operands, key=lambda o: (not isinstance(o, Node), isinstance(o, int))):
        dtype = (operand if isinstance(operand, Node) else literal(operand, common)).dtype
        common = dtypes.promote(common or dtype, dtype)
    assert common is not None
    return [convert(o if isinstance(o, Node) else literal(o, common), common) for o in operands]


def apply(op: str, operands: Sequence[Node | Literal]) -> Node:
    """The typed node for operation `op`."""
    on_bool = any(o.dtype == "bool" if isinstance(o, Node) else type(o) is bool for o in operands)
    if on_bool and op not in operations.ON_BOOLS:
        raise ExprError(
            f"'{op}' is not defined on bools. Combine conditions with &, | and ~, "
            "or count with condition.astype('int32')"
        )
    nodes = unify(operands)
    dtype = nodes[0].dtype
    if op == "pow" and (product := _small_power(*nodes)):
        return product
    if op == "div" and dtypes.is_integer(dtype) and integers_divide.get():
        op = "truncdiv"
    if dtypes.is_float(dtype) and op not in operations.ON_FLOATS:
        raise ExprError(
            f"'{op}' needs integers, but got {dtype}. For floats there are /, te.floor and te.fmod"
        )
    if dtypes.is_integer(dtype) and op not in operations.ON_INTEGERS:
        raise ExprError(
            f"'{op}' needs floats, but got {dtype}. Use // to round down, te.truncdiv to round "
            "toward zero, or astype('float32')"
        )
    return fold(Call(op, *nodes))


def _small_power(base: Node, exponent: Node) -> Node | None:
    """`x ** 3` as `x * x * x`. Up to the fourth power, that errs no more than `pow` may."""
    lowest = -2 if dtypes.is_float(base.dtype) else 1
    if not isinstance(exponent, Const) or exponent.value not in {*range(lowest, 5)} - {0}:
        return None
    x = convert(base, dtypes.accumulator(base.dtype))
    x = Call("div", Const(1, x.dtype), x) if exponent.value < 0 else x
    square = fold(Call("mul", x, x))
    powers = x, square, fold(Call("mul", square, x)), fold(Call("mul", square, square))
    return convert(powers[abs(int(exponent.value)) - 1], base.dtype)


def widen(root: Node, what: str = "a subscript") -> Node:
    """An integer expression as an index, its axes and sizes widened before any arithmetic.

    int32(i) * 4 + int32(j)    becomes    i * 4 + j
    """
    if not dtypes.is_integer(root.dtype):
        raise ExprError(f"{what} must be an integer, but {root} is {root.dtype}; use astype")
    wide: dict[Node, Node] = {}  # nodes that are computed from axes, sizes and constants

    def index(node: Node) -> Node:
        return wide.get(node) or cast(node, INDEX)

    def condition(node: Node) -> Node:
        match node:
            case Call(op, (a, b)) if op in operations.COMPARISONS and a in wide and b in wide:
                return Call(op, wide[a], wide[b])
        return node.with_args([changed.get(arg, arg) for arg in node.args])

    changed: dict[Node, Node] = {}
    for node in walk(root, enter=lambda n: isinstance(n, Const | Call | Cast | Select)):
        if node.dtype == "bool":
            changed[node] = condition(node)
        if node.dtype not in ("int32", "int64"):
            continue
        values = node.args[1:] if isinstance(node, Select) else node.args
        # Data is widened only beside an axis, and only from int32: wider data could overflow.
        pure = all(value in wide for value in values)
        mixed = node.dtype == "int32" and any(v in wide and v.vars for v in values)
        match node:
            case Const(value):
                wide[node] = Const(value)
            case Cast(value) if value.dtype == INDEX:
                wide[node] = value
            case Cast(value) if pure and node.dtype == "int64":
                wide[node] = wide[value]
            case Call(op) if op in _WIDENED and (pure or mixed):
                wide[node] = fold(Call(op, *map(index, values)))
            case Select(test) if pure or mixed:
                wide[node] = Select(changed.get(test, test), *map(index, values))
            case Call() if node.dtype == "int64":
                args = [fold(Cast(wide[v], "int64")) if v in wide else v for v in values]
                changed[node] = node.with_args([changed.get(arg, arg) for arg in args])
    return wide.get(root) or fold(cast(changed.get(root, root), INDEX))
