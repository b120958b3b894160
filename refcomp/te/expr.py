"""`Expr`, the user's handle on a node: Python's operators build typed expressions."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir.constants import fits
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import ZERO, Call, Cast, Const, Node, Source, Var
from refcomp.ir.origin import caller_frame
from refcomp.ir.traversal import rewrite
from refcomp.te import typing_rules
from refcomp.te.typing_rules import Literal

if TYPE_CHECKING:
    from refcomp.te.sizes import OpenSizes

# While a model is traced, this answers for expressions in its open sizes.
tracing: ContextVar[OpenSizes | None] = ContextVar("tracing", default=None)


def _owner(node: Node) -> OpenSizes | None:
    sizes = tracing.get()
    return sizes if sizes and node.vars and sizes.owns(node) else None


def operand(value: Any) -> Node | Literal:
    """The node behind a DSL value, or the value itself if it is a weak Python literal."""
    if isinstance(value, Expr):
        return value.node
    if isinstance(value, Literal):  # np.float64 is a float, so `x * np.sqrt(2)` keeps x's dtype
        return float(value) if isinstance(value, float) else value
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return typing_rules.constant(value.item(), dtypes.canonical(value.dtype))
    if isinstance(value, Source):
        return value[()].node  # type: ignore[index, no-any-return]
    raise ExprError(f"expected an expression or a number, but got a {type(value).__name__}")


def as_node(value: Any) -> Node:
    """The node for a DSL value that stands alone."""
    found = operand(value)
    return found if isinstance(found, Node) else typing_rules.literal(found)


def as_condition(value: Any) -> Node:
    """The node for a DSL value that must be a bool."""
    node = as_node(value)
    if node.dtype != "bool":
        raise ExprError(
            f"a condition must be a bool, but {node} is {node.dtype}; compare it: x != 0"
        )
    return node


def as_index(value: Any, what: str = "a subscript") -> Node:
    """The 64-bit node for a DSL value that is used as a subscript or an extent."""
    if type(value) is IterVar:
        return value.symbol
    if type(value) is int and 0 <= value <= dtypes.MAX_SIZE:
        return Const(value)
    return typing_rules.widen(as_node(value), what)


def from_index(node: Node) -> Expr:
    """An index as a value in the DSL, where it is an int32."""
    if isinstance(node, Const):
        return Expr(Const(node.value, "int32" if fits(node.value, "int32") else "int64"))
    if isinstance(node, ScalarVar):
        return node.handle
    return Expr(Cast(node, "int32"))


def call(op: str, *operands: Any) -> Expr:
    """Apply a scalar operation to DSL values."""
    return Expr(typing_rules.apply(op, [operand(value) for value in operands]))


def _operator(op: str, swapped: bool = False) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        if isinstance(other, Source) and other.extents:
            return NotImplemented  # type: ignore[no-any-return]  # the tensor broadcasts it
        return call(op, other, self) if swapped else call(op, self, other)

    return method


class Expr:
    """A scalar expression. Arithmetic, comparisons and `& | ^ ~ << >>` give new ones."""

    __array_ufunc__ = None  # makes NumPy's scalars leave `np.float32(2) * x` to us

    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def node(self) -> Node:
        """The expression in the IR."""
        return self._node

    @property
    def dtype(self) -> str:
        """The name of the expression's dtype."""
        return self.node.dtype

    @property
    def value(self) -> Any:
        """The Python number, if this is a constant."""
        if sizes := _owner(self.node):
            return sizes.fix(self.node)
        if not isinstance(self.node, Const):
            raise NotConstantError(f"{self} is symbolic, so it has no value before the kernel runs")
        return self.node.value

    def astype(self, dtype: Any) -> Expr:
        """Convert. Floats truncate and saturate into integers; integers wrap."""
        return Expr(typing_rules.convert(self.node, dtypes.canonical(dtype)))

    def equal(self, other: Any) -> Expr:
        """The condition `self == other`."""
        return call("eq", self, other)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __invert__(self) -> Expr:
        return call("not", self)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return _Equality("eq", self, other) if _comparable(other) else NotImplemented

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _Equality("ne", self, other) if _comparable(other) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.node.value if isinstance(self.node, Const) else self.node)

    def __bool__(self) -> bool:
        if isinstance(self.node, Const):
            return bool(self.node.value)
        if sizes := _owner(self.node):
            return sizes.decide(self.astype("bool").node)
        raise ExprError(
            f"Python cannot branch on {self}, which is known only when the kernel runs. Instead of "
            "if, and, or, not, a < x < b, max and min, use te.if_then_else, &, |, ~, te.all, "
            "te.max and te.min"
        )

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __index__(self) -> int:
        if not dtypes.is_integer(self.dtype):
            raise ExprError(f"{self} is {self.dtype}, not an integer")
        return int(self)

    def __repr__(self) -> str:
        def plain(node: Node) -> Node:
            return node.value if isinstance(node, Cast) and node.value.dtype == INDEX else node

        return repr(rewrite(self.node, plain))


class NotConstantError(ExprError, AttributeError):
    """`.value` of a symbolic expression. As an AttributeError, it lets `hasattr` ask."""


in_definition = ContextVar("in_definition", default=False)


@contextmanager
def defining() -> Iterator[None]:
    """Around the user's code for a body. There `==` asks about values, and never about identity."""
    token = in_definition.set(True)
    try:
        yield
    finally:
        in_definition.reset(token)


def _comparable(other: object) -> bool:
    if isinstance(other, Source | np.ndarray):
        return in_definition.get() and not other.shape  # type: ignore[union-attr]
    return isinstance(other, Expr | Literal | np.generic) and not isinstance(other, str)


class _Equality(Expr):
    """`a == b`: a condition. Outside a body, Python's own `if` and `in` can test identity by it."""

    def __init__(self, op: str, left: Expr, right: Any) -> None:
        super().__init__(call(op, left, right).node)
        self._op, self._sides = op, (left, right)

    def __bool__(self) -> bool:
        if not isinstance(self.node, Call) or _owner(self.node):
            return super().__bool__()
        left, right = self.node.args
        if isinstance(left, Const) and isinstance(right, Const):
            return bool(left.value == right.value) == (self._op == "eq")
        if left is not right:
            are_scalars = all(isinstance(var, ScalarVar) for var in self.node.vars)
            per_element = self.node.reads or not are_scalars
            are_axes = all(isinstance(side, IterVar) for side in self._sides)
            if per_element and (in_definition.get() or not are_axes):
                return super().__bool__()  # `if i == j:` would be silently false
            # Sizes are often compared on purpose, to tell whether an operand broadcasts.
            if in_definition.get() and caller_frame() is sys._getframe(1):
                message = (
                    f"{self} is known only when the kernel runs, so Python takes the two sides as "
                    "different. To decide it then, use te.if_then_else"
                )
                warnings.warn(message, stacklevel=2)
        return (left is right) == (self._op == "eq")


class ScalarVar(Var):
    """The node of a `te.var`."""

    __slots__ = ("handle",)
    handle: Variable


class AxisVar(Var):
    """The node of an axis."""

    __slots__ = ()


class Variable(Expr):
    """A symbolic size or a scalar argument. `symbol` is its node in the IR."""

    def __init__(self, name: str, dtype: str, likely: int | None = None) -> None:
        is_index = dtype in ("int32", "int64")
        self.name = name
        self.symbol = ScalarVar(name, INDEX if is_index else dtype, declared=dtype)
        self.symbol.handle = self
        if likely is not None:
            if not is_index or not isinstance(likely, int | np.integer) or likely < 0:
                raise ExprError(f"likely is a size's usual value, such as 128, not {likely!r}")
            self.symbol.likely = int(likely)
        super().__init__(Cast(self.symbol, dtype) if is_index else self.symbol)


class Range(NamedTuple):
    """The values that an axis takes."""

    min: Expr
    extent: Expr


class IterVar(Expr):
    """An axis: it runs over `extent` values from `start`. Its kind says what it is for.

    "spatial" axes index the result and "reduce" axes are summed over; a "mixed" one is the two
    fused. A "scan" axis runs in order. A "thread" axis stands for the GPU axis `thread_tag`, and
    has no extent until a loop is bound to it.
    """

    def __init__(
        self, name: str, kind: str, extent: Node, start: Node = ZERO, thread_tag: str = ""
    ) -> None:
        self.name, self.kind, self.thread_tag = name, kind, thread_tag
        self.start, self.extent = start, extent
        self.symbol: Var = AxisVar(name)
        super().__init__(Cast(self.symbol, "int32"))

    @property
    def var(self) -> Expr:
        """The axis as a plain expression, with its `name`."""
        plain: Any = Expr(self.node)
        plain.name = self.name
        return plain

    @property
    def dom(self) -> Range:
        """The first value and the number of values."""
        return Range(from_index(self.start), from_index(self.extent))


def var(name: str = "tindex", dtype: Any = "int32", likely: int | None = None) -> Variable:
    """A symbolic size, for use in shapes, or a scalar argument.

    `likely` is the value for which `auto_schedule` shapes its loops. Any other works too.
    """
    return Variable(str(name), dtypes.canonical(dtype), likely)


def size_var(name: str = "size", dtype: Any = "int32", likely: int | None = None) -> Variable:
    """A symbolic size: `var` with another default name."""
    return var(name, dtype, likely)


def const(value: Any, dtype: Any = None) -> Expr:
    """A constant of exactly this dtype. Without one, it is bool, int32 or float32."""
    if dtype is None:
        return Expr(as_node(value))
    found = operand(value)
    if isinstance(found, Node):
        return Expr(found).astype(dtype)
    return Expr(typing_rules.constant(found, dtypes.canonical(dtype)))
