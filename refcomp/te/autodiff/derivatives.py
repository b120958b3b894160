"""The chain rule within one expression.

The adjoint of a value is the gradient of the final result with respect to it. That of the whole
expression is given, and those of its loads are wanted:

    exp(A[i]) if i < 3 else 0.0,  with adjoint g     gives     A[i]: g * exp(A[i]), where i < 3

The conditions stay apart from the value, so that an arm which is not taken gives no NaN and reads
nothing.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, reduce
from itertools import takewhile
from typing import Any, NamedTuple

from refcomp.errors import UnsupportedError
from refcomp.ir.dtypes import is_float
from refcomp.ir.nodes import TRUE, Call, Cast, Const, Load, Node, Select, cast, negation
from refcomp.ir.operations import ROUNDINGS
from refcomp.ir.traversal import walk
from refcomp.te import functions as f
from refcomp.te.computation import guarded
from refcomp.te.expr import Expr


class Adjoint(NamedTuple):
    """`value` if all of `conditions` hold, each tested only after those before it; else 0."""

    conditions: tuple[Node, ...]
    value: Node


def in_turn(conditions: Sequence[Node]) -> Node:
    """Whether all of `conditions` hold. One that reads is tested only if those before it do."""
    result: Node = TRUE
    for condition in conditions:
        if result is TRUE or condition is TRUE:
            result = condition if result is TRUE else result
        else:
            result = Call("and", result, guarded(result, condition))
    return result


def zero_unless(condition: Node, value: Node) -> Node:
    return value if condition is TRUE else Select(condition, value, Const(0, value.dtype))


def total(values: Sequence[Node]) -> Node:
    return reduce(partial(Call, "add"), values)


def _sign(x: Expr) -> Expr:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


# From the adjoint, the result and the operands, the adjoint of each operand.
_RULES: dict[str, Callable[..., Sequence[Expr]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "neg": lambda g, y, x: [-g],
    "mul": lambda g, y, a, b: (g * b, g * a),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "abs": lambda g, y, x: [g * _sign(x)],
    "sqrt": lambda g, y, x: [g / (y + y)],
    "exp": lambda g, y, x: [g * y],
    "exp2": lambda g, y, x: [g * y * math.log(2)],
    "expm1": lambda g, y, x: [g * f.exp(x)],
    "log": lambda g, y, x: [g / x],
    "log2": lambda g, y, x: [g / (x * math.log(2))],
    "log10": lambda g, y, x: [g / (x * math.log(10))],
    "log1p": lambda g, y, x: [g / (1 + x)],
    "erf": lambda g, y, x: [g * f.exp(-(x * x)) * (2 / math.sqrt(math.pi))],
    "sin": lambda g, y, x: [g * f.cos(x)],
    "cos": lambda g, y, x: [-g * f.sin(x)],
    "tan": lambda g, y, x: [g * (1 + y * y)],
    "asin": lambda g, y, x: [g / f.sqrt((1 - x) * (1 + x))],
    "acos": lambda g, y, x: [-g / f.sqrt((1 - x) * (1 + x))],
    "atan": lambda g, y, x: [g / (1 + x * x)],
    "sinh": lambda g, y, x: [g * f.cosh(x)],
    "cosh": lambda g, y, x: [g * f.sinh(x)],
    "tanh": lambda g, y, x: [g * (1 - y * y)],
    "asinh": lambda g, y, x: [g / f.hypot(x, 1)],
    "acosh": lambda g, y, x: [g / (f.sqrt(x - 1) * f.sqrt(x + 1))],
    "atanh": lambda g, y, x: [g / ((1 - x) * (1 + x))],
    "fmod": lambda g, y, a, b: (g, -g * f.round((a - y) / b)),
    "atan2": lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    "hypot": lambda g, y, a, b: (g * a / y, g * b / y),
    "copysign": lambda g, y, a, b: [g * _sign(a) * _sign(y)],
    **{name: lambda g, y, x: () for name in ROUNDINGS},
}


def _operands(node: Node, adjoint: Node) -> Iterator[tuple[Node, Node, Node]]:
    """What `node` is made of, each part with a condition and its adjoint where that holds."""
    g, y = Expr(adjoint), Expr(node)
    match node:
        case Select(condition, if_true, if_false):
            yield from ((if_true, condition, adjoint), (if_false, negation(condition), adjoint))
        case Cast(value):
            yield value, TRUE, cast(adjoint, value.dtype)
        case Call("mul", (a, b)) if a is b:
            yield a, TRUE, ((g + g) * Expr(a)).node
        case Call("div", (a, Call("add", (Const(1.0), Call("exp", (u,)))) as b)) | Call(
            "div", (a, Call("add", (Call("exp", (u,)), Const(1.0))) as b)
        ):  # A sigmoid, taken step by step, would multiply 0 by an exp that has overflowed.
            yield from ((a, TRUE, (g / Expr(b)).node), (u, TRUE, (g * y * (1 / Expr(b) - 1)).node))
        case Call("max" | "min" as op, (a, b)):
            for own, other in ((a, b), (b, a)):
                low, high = (other, own) if op == "max" else (own, other)
                if isinstance(other, Const):
                    yield own, Call("lt", low, high), adjoint
                else:
                    yield (
                        own,
                        Call("le", low, high),
                        Select(Call("eq", a, b), (g / 2).node, adjoint),
                    )
        case Call("pow", (a, b)):
            base, power = Expr(a), Expr(b)
            lower = b.value - 1 if isinstance(b, Const) else power - 1
            yield a, (power != 0).node, (g * power * base**lower).node
            yield b, (base != 0).node, (g * y * f.log(base)).node
        case Call(op, args) if op in _RULES:
            found = _RULES[op](g, y, *map(Expr, args))
            yield from ((arg, TRUE, part.node) for arg, part in zip(args, found, strict=False))
        case _:
            raise UnsupportedError(f"{y} has no derivative")


def _merged(parts: Sequence[Adjoint]) -> Adjoint:
    """The sum of `parts`. Kept apart, their number would double at each conditional."""
    columns = zip(*(part.conditions for part in parts), strict=False)
    common = tuple(same[0] for same in takewhile(lambda column: len(set(column)) == 1, columns))
    own = [in_turn(part.conditions[len(common) :]) for part in parts]
    value = total([zero_unless(test, part.value) for test, part in zip(own, parts, strict=True)])
    if TRUE in own or any(negation(test) in own for test in own):
        return Adjoint(common, value)
    return Adjoint((*common, reduce(partial(Call, "or"), dict.fromkeys(own))), value)


def adjoints_of_loads(
    seeds: Sequence[tuple[Node, Adjoint]], varied: Collection[Any]
) -> Iterator[tuple[Load, Adjoint]]:
    """The adjoint of each load of a `varied` tensor, from those of the expressions in `seeds`."""
    nodes = list(walk(*(root for root, _ in seeds), enter=lambda n: n.reads and is_float(n.dtype)))
    live: set[Node] = set()
    for node in nodes:
        if node.source in varied if isinstance(node, Load) else not live.isdisjoint(node.args):
            live.add(node)
    parts: dict[Node, list[Adjoint]] = defaultdict(list)
    for root, adjoint in seeds:
        parts[root].append(adjoint)
    for node in reversed(nodes):
        if node not in live or not parts[node]:
            continue
        conditions, value = adjoint = _merged(parts.pop(node))
        if isinstance(node, Load):
            yield node, adjoint
            continue
        for operand, condition, part in _operands(node, value):
            more = () if condition is TRUE else (condition,)
            parts[operand].append(Adjoint((*conditions, *more), part))
