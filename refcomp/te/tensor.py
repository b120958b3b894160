"""Tensors, the operations that produce them, and the order in which those depend on each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.nodes import Const, Load, Node, Source, Var
from refcomp.ir.origin import caller
from refcomp.te.expr import AxisVar, Expr, ScalarVar, as_index, from_index, tracing


def normal_form(node: Node) -> Node:
    """One spelling for all equal indices, as far as can be: `n + m` and `m + n` are one extent."""
    if isinstance(node, Const):
        return node
    sizes = tracing.get()
    return sizes.normal(node) if sizes else simplify(node, Facts())


def as_extents(shape: Any) -> tuple[Node, ...]:
    """A user's shape as index nodes. Floats are truncated, so that `n / 32` can be an extent."""
    sizes = shape if isinstance(shape, Iterable) else (shape,)
    given = (
        as_index(int(size) if isinstance(size, float) else size, "an extent") for size in sizes
    )
    extents = tuple(map(normal_form, given))
    for extent in extents:
        if isinstance(extent, Const) and extent.value < 0:
            raise ExprError(f"the shape {extents} has a negative extent")
        if extent.reads or any(isinstance(var, AxisVar) for var in extent.vars):
            raise ExprError(
                f"a shape is made of numbers and te.var sizes, but this one has {extent}"
            )
    return extents


def namesakes(*shapes: Iterable[Node]) -> str:
    """For a message about shapes that differ: a sentence, if two of their sizes have one name."""
    names = Counter(var.name for var in {v for shape in shapes for e in shape for v in e.vars})
    return "".join(
        f". There are {count} different te.var named {name}; make one, and use it in every shape"
        for name, count in sorted(names.items())
        if count > 1
    )


def subscripts(source: Source, indices: Any) -> tuple[Node, ...]:
    """The index nodes for `source[indices]`, one for each dimension."""
    indices = indices if isinstance(indices, tuple | list) else (indices,)
    if len(indices) != len(source.extents):
        raise ExprError(
            f"{source.name} has {len(source.extents)} dimensions, "
            f"but was given {len(indices)} subscripts"
        )
    return tuple(map(as_index, indices))


class _Row(Expr):
    """`A[i]` on the way to `A[i][j]`. Used as a value, it reports the missing subscripts."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self._tensor, self._indices = tensor, indices

    @property
    def node(self) -> Node:
        return Load(self._tensor, subscripts(self._tensor, self._indices))

    def __getitem__(self, more: Any) -> Expr:
        return self._tensor[(*self._indices, *(more if isinstance(more, tuple) else (more,)))]


@singledispatch
def apply_method(tensor: Any, method: str, *others: Any) -> Any:
    """A method of `Expr`, applied to each element. `broadcasting.py` registers how.

    That takes `te.compute`, which is built on this file.
    """
    raise NotImplementedError


def _elementwise(method: str) -> Callable[..., Any]:
    return lambda tensor, *others: apply_method(tensor, method, *others)


class Tensor(Source):
    """A result of an operation. `A[i, j]` is an element; `A + B` broadcasts as in NumPy."""

    __array_ufunc__ = None
    __iter__ = None  # or Python would iterate for ever through __getitem__

    def __init__(
        self, op: Operation, value_index: int, name: str, extents: tuple[Node, ...], dtype: str
    ) -> None:
        self.op, self.value_index = op, value_index
        self.name, self.extents, self.dtype = name, extents, dtype

    @property
    def shape(self) -> tuple[Expr, ...]:
        """The extents. Constant ones work as Python integers."""
        return tuple(map(from_index, self.extents))

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.extents)

    def __getitem__(self, indices: Any) -> Expr:
        indices = tuple(indices) if isinstance(indices, tuple | list) else (indices,)
        if 0 < len(indices) < self.ndim:
            return _Row(self, indices)
        return Expr(Load(self, subscripts(self, indices)))

    def __call__(self, *indices: Any) -> Expr:
        return Expr(Load(self, subscripts(self, indices)))

    def astype(self, dtype: Any) -> Tensor:
        """A tensor with every element converted."""
        return apply_method(self, "astype", dtype)

    __add__, __radd__ = _elementwise("__add__"), _elementwise("__radd__")
    __sub__, __rsub__ = _elementwise("__sub__"), _elementwise("__rsub__")
    __mul__, __rmul__ = _elementwise("__mul__"), _elementwise("__rmul__")
    __truediv__, __rtruediv__ = _elementwise("__truediv__"), _elementwise("__rtruediv__")
    __floordiv__, __rfloordiv__ = _elementwise("__floordiv__"), _elementwise("__rfloordiv__")
    __mod__, __rmod__ = _elementwise("__mod__"), _elementwise("__rmod__")
    __pow__, __rpow__ = _elementwise("__pow__"), _elementwise("__rpow__")
    __lt__, __gt__ = _elementwise("__lt__"), _elementwise("__gt__")
    __le__, __ge__ = _elementwise("__le__"), _elementwise("__ge__")
    __and__, __or__ = _elementwise("__and__"), _elementwise("__or__")
    __neg__, __abs__ = _elementwise("__neg__"), _elementwise("__abs__")
    __invert__ = _elementwise("__invert__")

    def __bool__(self) -> bool:
        if self.name in ("T_lt", "T_gt", "T_le", "T_ge"):
            raise ExprError(
                "Python cannot branch on a comparison of tensors; use te.if_then_else, & and |"
            )
        return True

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape}, dtype={self.dtype!r})"


class Operation:
    """What produces one or more tensors. `origin` is the line that defined it."""

    def __init__(
        self,
        name: str,
        results: Sequence[tuple[tuple[Node, ...], str]],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.tag, self.attrs = str(name), tag, dict(attrs or {})
        self.origin = caller()
        self.input_tensors: tuple[Tensor, ...] = ()
        self.outputs = tuple(
            Tensor(self, i, self.name if len(results) == 1 else f"{name}.v{i}", extents, dtype)
            for i, (extents, dtype) in enumerate(results)
        )

    @property
    def expressions(self) -> tuple[Node, ...]:
        """Every node that the definition evaluates."""
        return ()

    @property
    def variables(self) -> list[Var]:
        """The symbolic sizes and scalars that it needs, oldest first."""
        extents = (e for tensor in (*self.input_tensors, *self.outputs) for e in tensor.extents)
        found = {v for node in (*extents, *self.expressions) for v in node.vars}
        return sorted((v for v in found if isinstance(v, ScalarVar)), key=lambda v: v.serial)

    @property
    def num_outputs(self) -> int:
        """How many tensors this produces."""
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        """One of the tensors that this produces."""
        return self.outputs[index]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class PlaceholderOp(Operation):
    """An input, whose elements the caller supplies."""


class ConstantOp(PlaceholderOp):
    """An input that brings its own `value`, so the caller need not supply it."""

    def __init__(self, name: str, value: NDArray[Any]) -> None:
        super().__init__(name, [(tuple(map(Const, value.shape)), dtypes.canonical(value.dtype))])
        self.value = value


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An input tensor, float32 unless `dtype` says otherwise."""
    dtype = "float32" if dtype is None else dtypes.canonical(dtype)
    return PlaceholderOp(name, [(as_extents(shape), dtype)]).output(0)


def constant(value: Any, name: str = "constant") -> Tensor:
    """A tensor whose elements are known now. The array is not copied, and must not change."""
    array = np.asarray(value)
    return ConstantOp(name, np.asarray(array, dtypes.canonical(array.dtype), order="C")).output(0)


def dependency_order(
    ops: Iterable[Operation],
    inputs: Callable[[Operation], Iterable[Tensor]] = lambda op: op.input_tensors,
) -> list[Operation]:
    """`ops` and all that they depend on, each after its producers."""
    order: list[Operation] = []
    seen: set[Operation] = set()
    stack = [(op, False) for op in list(ops)[::-1]]
    while stack:
        op, finished = stack.pop()
        if finished:
            order.append(op)
        elif op not in seen:
            seen.add(op)
            stack.append((op, True))
            stack += [(tensor.op, False) for tensor in list(inputs(op))[::-1]]
    return order
