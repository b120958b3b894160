"""Expression nodes as Python text, in the vocabulary of `numpy_intrinsics`.

Operators have NumPy's meaning. In the common ones a scalar stands for a vector that repeats it, and
a plain number takes the dtype of the other operands. Elsewhere a plain int is an index, and every
other literal names its dtype.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refcomp.ir.dtypes import INDEX, is_float, to_numpy
from refcomp.ir.nodes import (
    ONE,
    TRUE,
    Broadcast,
    Call,
    Cast,
    Const,
    Load,
    Node,
    Ramp,
    Reinterpret,
    Select,
)
from refcomp.ir.operations import LIBRARY_MATH
from refcomp.lowering.codegen.lanes import pattern_of

# Python's precedences, loosest first.
_COMPARE, _OR, _XOR, _AND, _SUM, _PRODUCT, _UNARY, _ATOM = range(8)
_INFIX = {
    "eq": ("==", _COMPARE),
    "ne": ("!=", _COMPARE),
    "lt": ("<", _COMPARE),
    "le": ("<=", _COMPARE),
    "or": ("|", _OR),
    "xor": ("^", _XOR),
    "and": ("&", _AND),
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
}
# Only for a positive constant divisor, since Python raises on 0.
_INFIX_DIVISIONS = {"floordiv": ("//", _PRODUCT), "floormod": ("%", _PRODUCT)}
_BROADCASTING = ("fma", "min", "max", "shl", "shr")  # with `select` and `_INFIX`


class Text(NamedTuple):
    """Source text, and how tightly its outermost operator binds."""

    text: str
    precedence: int = _ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class PythonSpeller:
    """Spells a node from the text of its children. `used` collects the intrinsics it names."""

    def __init__(self, text_of: Callable[[Node], Text], names: Mapping[Any, str]) -> None:
        self.text_of, self.names = text_of, names
        self.used: set[str] = set()

    def call(self, function: str, *arguments: object) -> Text:
        self.used.add(function)
        texts = (self.text_of(a) if isinstance(a, Node) else a for a in arguments)
        return Text(f"{function}({', '.join(map(str, texts))})")

    def subscript(self, at: Node) -> Text:
        """An index. Constant distances are kept in sight, so that it need not become a gather."""
        match at:
            case Ramp(base, Const(stride)) if stride:
                return self.call("span", base, at.lanes, *([] if stride == 1 else [stride]))
        if at.lanes > 1 and (found := pattern_of(at)) and max(map(abs, found[1])) < 1 << 31:
            start, offsets = found
            stride = offsets[1] - offsets[0]
            if stride and offsets == list(range(0, stride * at.lanes, stride)):
                return self.subscript(Ramp(start, Const(stride), at.lanes))
            return self.call("pattern", start, f'"{" ".join(map(str, offsets))}"')
        return self.text_of(at)

    def mask(self, mask: Node) -> Text:
        """A mask or a condition. One that is the same in every lane is a plain branch."""
        return self.text_of(uniform(mask))

    def operands(self, args: Sequence[Node]) -> list[Text]:
        """Without the lanes and the dtype that another of them implies. Each call costs Numba."""
        if not all(isinstance(arg, Broadcast) for arg in args):
            args = [uniform(arg) for arg in args]
        if all(isinstance(arg, Const) for arg in args):
            return [*map(self.text_of, args)]
        return [(isinstance(arg, Const) and _plain(arg)) or self.text_of(arg) for arg in args]

    def outside(self, at: Node, extent: Node, mask: Node) -> Text:
        """Whether `at` leaves `[0, extent)` where `mask` holds."""
        masks = [] if mask is TRUE else [self.mask(mask)]
        return self.call("outside", self.subscript(at), extent, *masks)

    def spell(self, node: Node) -> Text:
        match node:
            case Const():
                return self._constant(node)
            case Call():
                return self._operation(node)
            case Cast(value):
                return self.call("boolean" if node.dtype == "bool" else node.dtype, value)
            case Reinterpret(value):
                return self.call("reinterpret", value, f'"{node.dtype}"')
            case Select(condition, usual, Call(op, args)) if op in LIBRARY_MATH:
                return self.call("unless", self.mask(condition), usual, f'"{op}"', *args)
            case Select(condition):
                return self.call("select", self.mask(condition), *self.operands(node.args[1:]))
            case Load(buffer, (at,)) if node.mask is TRUE:
                return Text(f"{self.names[buffer]}[{self.subscript(at)}]")
            case Load(buffer, (at,)):
                at = Broadcast(at, node.lanes) if at.lanes < node.lanes else at
                return self.call(
                    "load", self.names[buffer], self.subscript(at), self.mask(node.mask)
                )
            case Ramp(base, stride):
                return self.call("ramp", base, stride, node.lanes)
            case Broadcast(value):
                return self.call("broadcast", value, node.lanes)
        return Text(self.names[node])

    def _constant(self, node: Const) -> Text:
        value, dtype = node.value, node.dtype
        if plain := _plain(node):
            return plain if dtype in (INDEX, "bool") else self.call(dtype, plain)
        number = to_numpy(dtype).type(value)
        if math.isnan(value) and number.tobytes() != type(number)(np.nan).tobytes():
            bits = f"uint{8 * number.itemsize}"
            return self.call("reinterpret", self.call(bits, hex(number.view(bits))), f'"{dtype}"')
        self.used.add(repr(abs(value)))
        return self.call(dtype, value)

    def _operation(self, node: Call) -> Text:
        match node.op, node.args:
            case "neg", (value,):
                return Text(f"-{self.text_of(value).within(_ATOM)}", _UNARY)
            case "not", (value,):
                return self.call("invert", value)
            case "lt", (Ramp(base, stride), Broadcast(limit)) if stride is ONE:
                count = _infix("-", _SUM, *self.operands((limit, base)))
                return self.call("first_lanes", count, node.lanes)
            case "le", (Broadcast(limit), Ramp(base, stride)) if stride is ONE:
                count = _infix("-", _SUM, *self.operands((limit, base)))
                return self.call("invert", self.call("first_lanes", count, node.lanes))
            case op, args if op in _INFIX:
                return _infix(*_INFIX[op], *self.operands(args))
            case op, (_, Const(divisor)) if op in _INFIX_DIVISIONS and divisor > 0:
                return _infix(*_INFIX_DIVISIONS[op], *map(self.text_of, node.args))
            case op, args if op in _BROADCASTING:
                return self.call(op, *self.operands(args))
        return self.call(node.op, *node.args)


def _infix(symbol: str, precedence: int, left: Text, right: Text) -> Text:
    first = left.within(max(precedence, _OR))  # comparisons would chain
    return Text(f"{first} {symbol} {right.within(precedence + 1)}", precedence)


def _plain(constant: Const) -> Text | None:
    """A finite constant as a literal of Python's."""
    value, digits = constant.value, repr(constant.value)
    if not math.isfinite(value):
        return None
    if is_float(constant.dtype):
        number = to_numpy(constant.dtype).type(value)
        # The short form is read as a float64 first, and that may round it to a neighbour.
        digits = str(number) if type(number)(float(str(number))) == number else digits
    return Text(digits, _UNARY if digits[0] == "-" else _ATOM)


def uniform(node: Node) -> Node:
    """The scalar that a vector repeats, or else the node itself."""
    return node.value if isinstance(node, Broadcast) else node
