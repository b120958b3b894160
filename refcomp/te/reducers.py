"""What users write a reduction with: `reduce_axis`, `sum` and the like, and `comm_reducer`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir.constants import fold
from refcomp.ir.nodes import TRUE, ZERO, Call, Node, Var
from refcomp.te import functions, typing_rules
from refcomp.te.broadcasting import on_tensors
from refcomp.te.expr import (
    Expr,
    IterVar,
    as_condition,
    as_index,
    as_node,
    call,
    const,
    defining,
    operand,
)
from refcomp.te.reduction import Combiner, ReduceExpr, Reduction
from refcomp.te.tensor import normal_form


def reduce_axis(dom: Sequence[Any], name: str = "rv", thread_tag: str = "") -> IterVar:
    """An axis to reduce over, from `dom[0]` up to but not including `dom[1]`."""
    if not isinstance(dom, Sequence) or len(dom) != 2:
        raise ExprError(f"a reduce axis takes (begin, end), such as (0, n), but got {dom!r}")
    start, stop = (as_index(end, "the range of a reduce axis") for end in dom)
    extent = stop if start is ZERO else fold(Call("sub", stop, start))
    extent = extent if extent.reads else normal_form(extent)
    return IterVar(str(name), "reduce", extent, start, thread_tag)


def _tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, list | tuple) else (values,)


def _exactly(values: Any, types: Sequence[str], what: str) -> tuple[Node, ...]:
    """`values` in the accumulator's dtypes, which they may reach only by promotion."""
    values = _tuple(values)
    if len(values) != len(types):
        raise ExprError(f"{what} gives {len(values)} values, but the reduction has {len(types)}")
    nodes = []
    for value, dtype in zip(values, types, strict=True):
        node = typing_rules.unify([operand(value), Var("", dtype)])[0]
        if node.dtype != dtype:
            raise ExprError(f"{what} is {node.dtype}, but the reduction is {dtype}; use astype")
        nodes.append(node)
    return tuple(nodes)


class Reducer:
    """Called like `te.sum`. Given several expressions and no axis, it combines them."""

    def __init__(
        self, fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str, kind: str
    ) -> None:
        self._combine, self._identity, self.kind = fcombine, fidentity, kind
        self.__name__ = name

    def combiner(self, types: Sequence[str], is_tuple: bool = False) -> Combiner:
        """The operation on values of these dtypes."""
        name = self.__name__
        left, right = (tuple(Var(side, dtype) for dtype in types) for side in "xy")
        sides = [tuple(map(Expr, side)) if is_tuple else Expr(side[0]) for side in (left, right)]
        with defining():
            results = _exactly(self._combine(*sides), types, f"fcombine of {name}")
        identities = _exactly(self._identity(*types), types, f"fidentity of {name}")
        if any(node.reads for node in (*results, *identities)):
            raise ExprError(f"the reducer {name} reads a tensor; it may use only its operands")
        return Combiner(name, self.kind, left, right, results, identities)

    def __call__(
        self, expr: Any, *rest: Any, axis: Any = None, where: Any = None, init: Any = None
    ) -> Any:
        if rest and axis is None:
            is_axis = isinstance(rest[0], IterVar) and rest[0].kind == "reduce"
            if not is_axis and not isinstance(rest[0], list | tuple):
                return reduce(on_tensors(self._combine, self.__name__), rest, expr)
            given = [*rest, *[axis, where, init][len(rest) :]]
            axis, where, init = given
        elif rest or axis is None:
            raise ExprError(f"{self.__name__} takes one expression, and axis= from te.reduce_axis")
        axes = _tuple(axis)
        if not all(isinstance(a, IterVar) and a.kind == "reduce" for a in axes):
            raise ExprError(f"every axis of {self.__name__} must come from te.reduce_axis: {axes}")
        if len({a.symbol for a in axes}) < len(axes):
            raise ExprError(f"{self.__name__} names an axis twice: {axes}")
        sources = [as_node(value) for value in _tuple(expr)]
        results = tuple(source.dtype for source in sources)
        types = [dtypes.accumulator(dtype) for dtype in results]
        is_tuple = isinstance(expr, list | tuple)
        combiner = self.combiner(types, is_tuple)
        start = combiner.identities if init is None else _exactly(init, types, "init")
        if any(a.symbol in node.vars for a in axes for node in start):
            raise ExprError("init cannot use a reduce axis: it is the value before the first term")
        reduction = Reduction(combiner, axes, TRUE if where is None else as_condition(where), start)
        terms = tuple(map(typing_rules.convert, sources, types))
        reduced = tuple(ReduceExpr(reduction, terms, results, i) for i in range(len(terms)))
        return reduced if is_tuple else reduced[0]


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Reducer:
    """A reducer that is used like `te.sum`.

    `fcombine(x, y)` must be associative and commutative. `fidentity` gets one dtype for each
    value and gives the identity. With a tuple of values, `x`, `y` and both results are tuples.
    """
    return Reducer(fcombine, fidentity, name, "custom")


def _builtin(name: str, op: str, identity: Callable[[str], Expr], doc: str) -> Reducer:
    reducer = Reducer(lambda x, y: call(op, x, y), identity, name, name)
    reducer.__doc__ = doc
    return reducer


sum = _builtin(
    "sum", "add", lambda dtype: const(0, dtype), "`sum(expr, axis, where=None, init=None)`."
)
prod = _builtin(
    "prod", "mul", lambda dtype: const(1, dtype), "`prod(expr, axis, where=None, init=None)`."
)
max = _builtin(
    "max",
    "max",
    lambda dtype: functions.extreme(dtype, upper=False),
    "`max(expr, axis, where=None, init=None)`, or `max(a, b)`. NaN wins; an empty one is -inf.",
)
min = _builtin(
    "min",
    "min",
    lambda dtype: functions.extreme(dtype, upper=True),
    "`min(expr, axis, where=None, init=None)`, or `min(a, b)`. NaN wins; an empty one is inf.",
)
