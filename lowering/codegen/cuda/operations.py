"""Spells out the operations whose edge cases Numba leaves undefined, or defines otherwise.

    a // b      becomes      a * b if b == 0 or b == -1 else a // (1 if b == 0 or b == -1 else b)

Afterwards no divisor is 0 or -1, no shift passes the width, no float is converted out of range
and no 64-bit signed number overflows, whichever arm of a conditional is evaluated.
"""

import math

import numpy as np

from refcomp.ir.dtypes import bits, integer_range, is_float, is_unsigned, to_numpy
from refcomp.ir.nodes import Call, Cast, Const, Node, Reinterpret, Select, cast, conjunction
from refcomp.ir.operations import DIVISIONS
from refcomp.ir.statements import Body, map_expressions
from refcomp.ir.traversal import rewrite


def spell_out_operations(body: Body) -> Body:
    done: dict[Node, Node] = {}
    return map_expressions(body, lambda node: rewrite(node, _rule, done))


def _rule(node: Node) -> Node:
    match node:
        case Const(value) if is_float(node.dtype) and math.isnan(value):
            word = f"int{bits(node.dtype)}"  # a literal would lose the sign and the payload
            pattern = np.array(value, to_numpy(node.dtype)).view(word)
            return Reinterpret(Const(int(pattern), word), node.dtype)
        case Reinterpret(value) if value.dtype == node.dtype:
            return value
        case Cast(value) | Reinterpret(value) if node.dtype == "bool":
            return Call("ne", value, Const(0, value.dtype))
        case Reinterpret(value) if is_float(node.dtype):  # libdevice has these for signed words
            return Reinterpret(cast(value, f"int{bits(node.dtype)}"), node.dtype)
        case Reinterpret(value) if is_float(value.dtype):
            return cast(Reinterpret(value, f"int{bits(value.dtype)}"), node.dtype)
        case Reinterpret(value):
            return Cast(value, node.dtype)
        case Cast(value) if is_float(value.dtype) and not is_float(node.dtype):
            return _saturated(value, node.dtype)
        case Call(op, args) if is_float(args[0].dtype):
            return _on_floats(op, *args) or node
        case Call("min" | "max" as op, args) if node.dtype == "bool":
            return Call("and" if op == "min" else "or", *args)
        case Call(op, args) if node.dtype != "bool":
            return _on_integers(op, *args)
    return node


def _saturated(value: Node, dtype: str) -> Node:
    least, greatest = integer_range(dtype)
    low, high = (Const(bound, value.dtype) for bound in (least, greatest + 1))
    fits = conjunction(Call("lt", low, value), Call("lt", value, high))
    result: Node = Cast(Select(fits, value, Const(0, value.dtype)), dtype)
    result = Select(Call("le", value, low), Const(least, dtype), result)
    return Select(Call("le", high, value), Const(greatest, dtype), result)


def _on_floats(op: str, a: Node, *others: Node) -> Node | None:
    match op, *others:
        case ("isnan",):
            return Call("ne", a, a)
        case ("isinf",):
            return Call("eq", Call("abs", a), Const(math.inf, a.dtype))
        case "fma", Node() as b, Node() as c:
            return Call("add", Call("mul", a, b), c)
        case "min" | "max", Node() as b:
            is_first = Call("lt", *((a, b) if op == "min" else (b, a)))
            return Select(Call("or", is_first, Call("ne", a, a)), a, b)
    return None


def _on_integers(op: str, *args: Node) -> Node:
    a, b, dtype = args[0], args[-1], args[0].dtype
    zero = Const(0, dtype)
    match op:
        case "add" | "sub" | "mul" if dtype == "int64":
            return Cast(Call(op, Cast(a, "uint64"), Cast(b, "uint64")), dtype)
        case "neg":
            return _on_integers("sub", zero, a)
        case "abs":
            return Select(Call("lt", a, zero), _on_integers("neg", a), a)
        case "popcount":
            word = cast(cast(a, f"uint{bits(dtype)}"), "uint64")
            return Cast(Call(op, Cast(word, "int64")), dtype)
        case "shl" | "shr" if not (isinstance(b, Const) and 0 <= b.value < bits(dtype)):
            last = Const(bits(dtype) - 1, dtype)
            is_short = conjunction(Call("le", zero, b), Call("le", b, last))
            shifted = Call(op, a, Select(is_short, b, last))
            keeps_sign = op == "shr" and not is_unsigned(dtype)
            return shifted if keeps_sign else Select(is_short, shifted, zero)
        case _ if op in DIVISIONS:
            return _divided(op, a, b)
    return Call(op, *args)


def _divided(op: str, a: Node, b: Node) -> Node:
    zero, one = Const(0, a.dtype), Const(1, a.dtype)
    traps: Node | None = None
    if not isinstance(b, Const) or b.value in (0, -1):
        traps = Call("eq", b, zero)
        if not is_unsigned(a.dtype):
            traps = Call("or", traps, Call("eq", b, Const(-1, a.dtype)))
    divisor = Select(traps, one, b) if traps else b
    quotient: Node = Call("floordiv", a, divisor)
    rest: Node = Call("floormod", a, divisor)
    if op.startswith("trunc") and not is_unsigned(a.dtype):
        is_negative = Call("ne", Call("lt", a, zero), Call("lt", divisor, zero))
        too_low = conjunction(is_negative, Call("ne", rest, zero))
        quotient = Select(too_low, _on_integers("add", quotient, one), quotient)
        rest = Select(too_low, _on_integers("sub", rest, divisor), rest)
    if op.endswith("mod"):
        return rest
    return Select(traps, _on_integers("mul", a, b), quotient) if traps else quotient
