"""Scalar expression nodes as C text.

An operator stands only where C gives it the IR's meaning: on floats, on indices, which never
wrap, and on bits. All else is a call of a function from `operations`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from refcomp.ir import dtypes
from refcomp.ir.dtypes import INDEX, is_float
from refcomp.ir.nodes import TRUE, Call, Cast, Const, Load, Node, Reinterpret, Select
from refcomp.lowering.codegen.c.operations import Helpers
from refcomp.lowering.codegen.c.text import c_type
from refcomp.lowering.codegen.expressions import Text

# Coarser than C's own precedences: compilers warn of code that leans on the finer ones.
CHOICE, EITHER, BOTH, BITS, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(-1, 8)
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_ARITHMETIC = {"add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT)}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_LOGICAL = {"and": ("&&", BOTH), "min": ("&&", BOTH), "or": ("||", EITHER), "max": ("||", EITHER)}
_BY_POSITIVE = {"floordiv": "quotient", "floormod": "remainder"}
_LIBRARY_NAMES = {"abs": "fabs", "round": "rint"}


class CSpeller:
    """Spells a node from the text of its children."""

    FLOAT32_SUFFIX = "f"  # of a math function's name

    def __init__(
        self, text_of: Callable[[Node], Text], names: Mapping[Any, str], helpers: Helpers
    ) -> None:
        self.text_of, self.names, self.helpers = text_of, names, helpers

    def spell(self, node: Node) -> Text:
        match node:
            case Const():
                return self._constant(node)
            case Call(op, args) if node.dtype == "bool":
                return self._predicate(op, args)
            case Call(op, args):
                return self._operation(op, args, node.dtype)
            case Cast(value) | Reinterpret(value) if node.dtype == "bool":
                return Text(f"{self.text_of(value).within(UNARY)} != 0", COMPARISON)
            case Cast(value) if is_float(value.dtype) and not is_float(node.dtype):
                return self._call(self.helpers.saturation(value.dtype, node.dtype), value)
            case Reinterpret(value) if is_float(value.dtype) != is_float(node.dtype):
                return self._call(self.helpers.reinterpretation(value.dtype, node.dtype), value)
            case Cast(value) | Reinterpret(value):
                return _cast(self.text_of(value), node.dtype)
            case Select(condition, if_true, if_false):
                # A load that is masked by this very condition needs no test of its own.
                guarded = isinstance(if_true, Load) and if_true.mask is condition
                first = self.text_of(if_true)
                if guarded and not first.text.isidentifier():
                    first = self._element(if_true)  # type: ignore[arg-type]
                elif isinstance(if_true, Const) and node.dtype == INDEX:
                    first = _cast(first, INDEX)
                return self._choice(condition, first, self.text_of(if_false))
            case Load() if node.mask is not TRUE:
                zero = self._constant(Const(0, node.dtype))
                return self._choice(node.mask, self._element(node), zero)
            case Load():
                return self._element(node)
        return Text(self.names[node])

    def _element(self, load: Load) -> Text:
        text = f"{self.names[load.source]}[{self.text_of(load.indices[0])}]"
        return Text(f"{text} != 0", COMPARISON) if load.dtype == "bool" else Text(text)

    def _choice(self, condition: Node, first: Text, second: Text) -> Text:
        test = self.text_of(condition).within(EITHER)
        return Text(f"{test} ? {first.within(EITHER)} : {second.within(EITHER)}", CHOICE)

    def _call(self, function: str, *args: Node) -> Text:
        return Text(f"{function}({', '.join(str(self.text_of(arg)) for arg in args)})")

    def _predicate(self, op: str, args: tuple[Node, ...]) -> Text:
        texts = [self.text_of(arg) for arg in args]
        if op == "not":
            return Text(f"!{texts[0].within(ATOM)}", COMPARISON)
        if op in ("isnan", "isinf"):
            return Text(f"{op}({texts[0]}) != 0", COMPARISON)
        if op in _LOGICAL:
            symbol, own = _LOGICAL[op]
            parts = (t.text if t.precedence == own else t.within(COMPARISON) for t in texts)
            return Text(f" {symbol} ".join(parts), own)
        symbol = _COMPARISONS.get(op, "!=")  # which is also what xor is
        return Text(f" {symbol} ".join(text.within(SUM) for text in texts), COMPARISON)

    def _operation(self, op: str, args: tuple[Node, ...], dtype: str) -> Text:
        first, last = self.text_of(args[0]), self.text_of(args[-1])
        if dtype == INDEX and all(isinstance(arg, Const) for arg in args):
            first = _cast(first, INDEX)  # or C would compute it in 32 bits
        never_wraps = dtype == INDEX or is_float(dtype)
        if op in _ARITHMETIC and never_wraps:
            symbol, own = _ARITHMETIC[op]
            return Text(f"{first.within(own)} {symbol} {last.within(own + 1)}", own)
        if op == "neg" and never_wraps:
            return Text(f"-{first.within(ATOM)}", UNARY)
        if op == "not":
            return _cast(Text(f"~{first.within(ATOM)}", UNARY), dtype)
        if op in _BITWISE:
            return Text(f"{first.within(UNARY)} {_BITWISE[op]} {last.within(UNARY)}", BITS)
        if is_float(dtype) and op not in ("min", "max", "fma"):
            suffix = self.FLOAT32_SUFFIX * (dtype == "float32")
            return self._call(_LIBRARY_NAMES.get(op, op) + suffix, *args)
        if isinstance(args[-1], Const) and args[-1].value > 0 and not dtypes.is_unsigned(dtype):
            op = _BY_POSITIVE.get(op, op)
        return self._call(self.helpers.operation(op, dtype), *args)

    def _constant(self, node: Const) -> Text:
        value, dtype = node.value, node.dtype
        if dtype == "bool":
            return Text(str(value).lower())
        if not is_float(dtype):
            return _integer(value, dtype)
        number = dtypes.to_numpy(dtype).type(value)
        if math.isnan(value) and number.tobytes() != type(number)(np.nan).tobytes():
            bits = f"uint{8 * number.itemsize}"
            function = self.helpers.reinterpretation(bits, dtype)
            return Text(f"{function}({number.view(bits):#x}u)")
        digits = str(abs(number)) + "f" * (dtype == "float32")
        if not math.isfinite(value):
            digits = "(double)" * (dtype == "float64") + (
                "NAN" if math.isnan(value) else "INFINITY"
            )
        negative = bool(np.signbit(number))
        return Text("-" * negative + digits, UNARY if negative or digits[0] == "(" else ATOM)


def _cast(text: Text, dtype: str) -> Text:
    return Text(f"({c_type(dtype)}){text.within(UNARY)}", UNARY)


def _integer(value: int, dtype: str) -> Text:
    """A literal that C gives the width and the sign that its partner has."""
    if value == -(2**63):
        return Text("INT64_MIN")
    if dtype in ("int64", "uint64"):
        return Text(f"{dtype.upper()}_C({value})", UNARY if value < 0 else ATOM)
    return Text(f"{value}{'u' * (dtype == 'uint32')}", UNARY if value < 0 else ATOM)
