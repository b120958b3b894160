"""Nodes as text that has one meaning under Numba and in its simulator, which computes with NumPy.

Numba widens every integer result to 64 bits, so each is cast back to its dtype.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refcomp.ir.dtypes import INDEX, is_float, is_integer
from refcomp.ir.nodes import TRUE, Call, Cast, Const, Load, Node, Reinterpret, Select
from refcomp.ir.operations import BINARY_MATH, ROUNDINGS, UNARY_MATH
from refcomp.lowering.codegen.expressions import PythonSpeller, Text

_LOOSEST = -1
_OPERATORS = {"floordiv": "//", "floormod": "%", "shl": "<<", "shr": ">>"}
_C_NAMES = {"abs": "fabs", "round": "rint"}
# The name in NVIDIA's libdevice of each operation, by the dtype of its result.
LIBRARY = {
    **{
        (op, dtype): _C_NAMES.get(op, op) + suffix
        for op in (*UNARY_MATH, *BINARY_MATH, *ROUNDINGS, "abs")
        for dtype, suffix in (("float32", "f"), ("float64", ""))
    },
    ("popcount", "int64"): "popcll",
    ("reinterpret", "int32"): "float_as_int",
    ("reinterpret", "float32"): "int_as_float",
    ("reinterpret", "int64"): "double_as_longlong",
    ("reinterpret", "float64"): "longlong_as_double",
    ("mul", "float32"): "fmul_rn",  # a product that is never fused with a sum
    ("mul", "float64"): "dmul_rn",
}


def type_name(dtype: str) -> str:
    """What the source calls a dtype."""
    return {INDEX: "int64", "bool": "boolean"}.get(dtype, dtype)


class CudaSpeller(PythonSpeller):
    """Spells what `spell_out_operations` leaves."""

    def __init__(
        self, text_of: Callable[[Node], Text], names: Mapping[Any, str], strict: bool
    ) -> None:
        super().__init__(text_of, names)
        self.strict = strict

    def subscript(self, at: Node) -> Text:
        """Numba tests a signed subscript for being negative, and an unsigned one for nothing."""
        return self.text_of(at) if isinstance(at, Const) else self.call("uint64", at)

    def operands(self, args: Sequence[Node]) -> list[Text]:
        """Each has its dtype spelt out, since Numba takes a plain float for a float64."""
        return [*map(self.text_of, args)]

    def outside(self, at: Node, extent: Node, mask: Node) -> Text:
        index, limit, active = (self._operand(node) for node in (at, extent, mask))
        test = f"not 0 <= {index} < {limit}"
        return Text(test if mask is TRUE else f"{active} and {test}", _LOOSEST)

    def spell(self, node: Node) -> Text:
        match node:
            case Select(condition, if_true, if_false):
                return self._conditional(self.text_of(if_true), condition, if_false)
            case Load(buffer, (at,)):
                element = Text(f"{self.names[buffer]}[{self.subscript(at)}]")
                if node.mask is TRUE:
                    return element
                return self._conditional(element, node.mask, Const(0, node.dtype))
            case Cast(value):
                # NumPy wraps its own integers, but refuses a Python int that does not fit.
                is_bare = value.dtype == INDEX and node.dtype != "int64"
                return self.call(
                    type_name(node.dtype), self.call("int64", value) if is_bare else value
                )
            case Reinterpret(value):
                return self.call(LIBRARY["reinterpret", node.dtype], value)
            case Call():
                text = self._operation(node)
                widens = is_integer(node.dtype) and node.dtype != INDEX
                return self.call(node.dtype, text) if widens else text
        return super().spell(node)

    def _operation(self, node: Call) -> Text:
        op, args = node.op, node.args
        if (op, node.dtype) in LIBRARY and (op != "mul" or self.strict):
            return self.call(LIBRARY[op, node.dtype], *args)
        if op in _OPERATORS:
            return Text(f" {_OPERATORS[op]} ".join(map(self._operand, args)), 0)
        if op in ("min", "max") and not is_float(node.dtype):
            return Text(f"{op}({', '.join(str(self.text_of(arg)) for arg in args)})")
        if op == "not":
            return Text(
                ("not " if node.dtype == "bool" else "~") + self._operand(args[0]), _LOOSEST
            )
        return super()._operation(node)

    def _operand(self, node: Node) -> str:
        return self.text_of(node).within(Text("").precedence)

    def _conditional(self, if_true: Text, condition: Node, if_false: Node) -> Text:
        return Text(f"({if_true} if {self.text_of(condition)} else {self.text_of(if_false)})")
