"""Expression nodes as Python text, in the vocabulary of `numpy_intrinsics`.

Infix operators have NumPy's meaning on two operands of one dtype. A plain int is an index; every
other literal names its dtype.
"""

import math
from collections.abc import Callable, Mapping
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


class Text(NamedTuple):
    """Source text, and how tightly its outermost operator binds."""

    text: str
    precedence: int = _ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class Speller:
    """Spells a node from the text of its children. `used` collects the intrinsics it names."""

    def __init__(self, text_of: Callable[[Node], Text], names: Mapping[Any, str]) -> None:
        self.text_of, self.names = text_of, names
        self.used: set[str] = set()

    def call(self, function: str, *arguments: object) -> Text:
        self.used.add(function)
        texts = (self.text_of(a) if isinstance(a, Node) else a for a in arguments)
        return Text(f"{function}({', '.join(map(str, texts))})")

    def subscript(self, at: Node) -> Text:
        """An index. A constant stride is kept in sight, so that it need not become a gather."""
        match at:
            case Ramp(base, Const(stride)) if stride:
                return self.call("span", base, at.lanes, *([] if stride == 1 else [stride]))
        return self.text_of(at)

    def mask(self, mask: Node) -> Text:
        """A mask or a condition. One that is the same in every lane is a plain branch."""
        return self.text_of(_uniform(mask))

    def outside(self, at: Node, extent: Node, mask: Node) -> Text:
        """Whether `at` leaves `[0, extent)` where `mask` holds."""
        return self.call("outside", at, extent, *([] if mask is TRUE else [self.mask(mask)]))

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
            case Select(condition, if_true, if_false):
                return self.call("select", self.mask(condition), if_true, if_false)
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
        if dtype in (INDEX, "bool"):
            return Text(repr(value), _UNARY if value < 0 else _ATOM)
        if not is_float(dtype):
            return self.call(dtype, value)
        number = to_numpy(dtype).type(value)
        if math.isnan(value) and number.tobytes() != type(number)(np.nan).tobytes():
            bits = f"uint{8 * number.itemsize}"
            return self.call("reinterpret", self.call(bits, hex(number.view(bits))), f'"{dtype}"')
        if not math.isfinite(value):
            self.used.add(repr(abs(value)))
        # The short form is read as a float64 first, and that may round it to a neighbour.
        short = str(number)
        return self.call(dtype, short if type(number)(float(short)) == number else repr(value))

    def _operation(self, node: Call) -> Text:
        match node.op, node.args:
            case "neg", (value,):
                return Text(f"-{self.text_of(value).within(_ATOM)}", _UNARY)
            case "not", (value,):
                return self.call("invert", value)
            case "lt", (Ramp(base, stride), Broadcast(limit)) if stride is ONE:
                return self.call("first_lanes", self._infix("-", _SUM, limit, base), node.lanes)
            case op, (left, right) if op in _INFIX:
                return self._infix(*_INFIX[op], left, right)
            case op, (left, Const(divisor) as right) if op in _INFIX_DIVISIONS and divisor > 0:
                return self._infix(*_INFIX_DIVISIONS[op], left, right)
        return self.call(node.op, *node.args)

    def _infix(self, symbol: str, precedence: int, left: Node, right: Node) -> Text:
        first = self.text_of(left).within(max(precedence, _OR))  # comparisons would chain
        return Text(f"{first} {symbol} {self.text_of(right).within(precedence + 1)}", precedence)


def _uniform(node: Node) -> Node:
    return node.value if isinstance(node, Broadcast) else node
