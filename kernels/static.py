"""What a definition may ask while it is being built: about shapes, and the values that decide them.

A `Size` is an int, or an expression in open sizes. Arithmetic works on both. So do `if` and `int`,
but on an open size they tie the compiled model to the answer. These do not:

    require(a == b, "...")         in place of    if a != b: raise
    is_certain(a == 1)             for a shortcut that the general case does not need
    smaller(a, b), larger(a, b)    in place of    min and max
    sizes_of(operand), size_from   in place of    value_of, for what becomes an extent
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.errors import ArgumentError, ExprError
from refcomp.ir import dtypes
from refcomp.ir.algebra import polynomial
from refcomp.ir.constants import exact
from refcomp.ir.nodes import FALSE, TRUE, Cast, Const, Load, Node, Reinterpret, conjuncts
from refcomp.ir.traversal import loads
from refcomp.kernels.size_lists import elements_of
from refcomp.te import Expr, Tensor
from refcomp.te.expr import ScalarVar, as_index, as_node, from_index, tracing
from refcomp.te.tensor import ConstantOp, PlaceholderOp, normal_form

Size = Any  # int | Expr, which the type checker cannot follow through arithmetic


def as_size(value: Any) -> Size:
    """An integer in its simplest form: a Python int if it is a constant."""
    if isinstance(value, int):
        return value
    node = normal_form(value if isinstance(value, Node) else as_index(value, "a size"))
    return node.value if isinstance(node, Const) else from_index(node)


def shape_of(tensor: Tensor) -> tuple[Size, ...]:
    """The shape, with a Python int for each extent that is fixed."""
    return tuple(e.value if isinstance(e, Const) else from_index(e) for e in tensor.extents)


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else as_size(te.min(a, b))


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else as_size(te.max(a, b))


def quotient(a: Size, b: Size) -> Size:
    """`a // b`. A factor that both have cancels, so `384 * n` by `n` is 384 even where n is 0."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    above, below = polynomial(as_index(a)), polynomial(as_index(b))
    for factor in map(polynomial, below.atoms):
        divisions = above.divided_by(factor), below.divided_by(factor)
        if not any(rest.terms for _, rest in divisions):
            above, below = (whole for whole, _ in divisions)
    whole, rest = above.divided_by(below)
    return as_size(
        from_index(above.node()) // from_index(below.node()) if rest.terms else whole.node()
    )


def is_certain(condition: Any) -> bool:
    """Whether a condition on sizes holds whatever the open ones are. It records nothing."""
    if not isinstance(condition, Expr):
        return bool(condition)
    node = exact(condition.node)
    return node is not None and normal_form(node) is TRUE


def is_empty(shape: Sequence[Size]) -> bool:
    """Whether a tensor of this shape certainly has no elements."""
    return any(is_certain(size == 0) for size in shape)


def presume(condition: Any) -> bool:
    """Take a condition on sizes to be true unless the example shows otherwise.

    It is for what nearly always holds, where the general case would be slow. A call that breaks it
    is compiled again, and then this gives False.
    """
    sizes = tracing.get()
    if sizes and isinstance(condition, Expr):
        return sizes.presume(condition.node)
    return is_certain(condition)


def require(condition: Any, message: str | Callable[[], str]) -> None:
    """Refuse sizes that break `condition`: now if they are fixed, and otherwise at each call.

    Outside a model, a `te.var` equals only itself, and a limit on one is left to the checks that
    the kernel makes of its extents and subscripts.
    """
    if is_certain(condition):
        return
    text, sizes = message if isinstance(message, str) else message(), tracing.get()
    if isinstance(condition, Expr) and (
        sizes.presume(condition.node, text) if sizes else _is_open_limit(condition.node)
    ):
        return
    raise ExprError(text)


def _is_open_limit(condition: Node) -> bool:
    parts = conjuncts(normal_form(exact(condition) or FALSE))
    return all(getattr(part, "op", "") in ("lt", "le") for part in parts)


def same_shape(first: Sequence[Size], second: Sequence[Size]) -> Any:
    """The condition that two shapes are equal, for `require` or `is_certain`."""
    if len(first) != len(second):
        return False
    if all(isinstance(size, int) for size in (*first, *second)):
        return tuple(first) == tuple(second)
    return te.all(*(Expr(as_node(a)).equal(b) for a, b in zip(first, second, strict=True)))


def unwrapped(condition: Expr) -> Expr:
    """A condition on axes and open sizes, in the 64 bits of a subscript.

    A sum of open sizes might wrap in int32, so such a condition would prove no subscript in range.
    """
    is_open = any(isinstance(var, ScalarVar) for var in condition.node.vars)
    return Expr((is_open and exact(condition.node)) or condition.node)


def size_from(count: Expr | Tensor) -> Size:
    """A size that data decides, such as how many elements pass a test. It cannot be negative."""
    node = as_node(count)
    if not node.reads and (index := exact(node)) is not None:
        return as_size(index)
    tensor = te.compute((), lambda: Expr(node).astype("int64"), "count")
    sizes = tracing.get()
    if not sizes or is_constant(tensor):
        return int(value_of(tensor))
    size = sizes.read(tensor)
    if all(type(load.source.op) is PlaceholderOp for load in loads(node)):
        sizes.peek(size)
    return as_size(size)


def on_data(condition: Any) -> Any:
    """A condition that may read data or compare floats, as one that `require` can take."""
    if not isinstance(condition, Expr) or exact(condition.node):
        return condition
    return size_from(condition) > 0


def entries_of(operand: Any) -> list[Size]:
    """The elements of a short tensor of integers, or of the list that a DSL user gave for it.

    Each is a `Size` if it comes from shapes and constants, and otherwise an int64 that reads data.
    """
    if not isinstance(operand, Tensor) or isinstance(operand.op, ConstantOp):
        values = np.ravel(
            value_of(operand) if isinstance(operand, Tensor) else np.array(operand, "O")
        )
        return [as_size(value) if isinstance(value, Expr) else int(value) for value in values]
    places = np.ndindex(*map(int, operand.shape))
    elements = elements_of(operand) or [operand(*at).node for at in places]
    return [
        as_size(index) if (index := exact(element)) else Expr(element).astype("int64")
        for element in elements
    ]


def sizes_of(operand: Any) -> list[Size]:
    """`entries_of`, in which data is an open size of its own, or a fixed one if it is negative."""
    if isinstance(operand, Tensor) and is_known(operand):
        return [int(value) for value in value_of(operand).ravel()]

    def size(entry: Size) -> Size:
        if isinstance(entry, int) or exact(entry.node):
            return entry
        below = size_from(te.max(-entry, 0))
        return size_from(entry) if presume(below == 0) else -int(below)

    return list(map(size, entries_of(operand)))


def is_known(operand: Any) -> bool:
    """Whether asking for `value_of` an operand leaves as much open as not asking would."""
    sizes = tracing.get()
    return not sizes or sizes.is_eager or not isinstance(operand, Tensor) or is_constant(operand)


def value_of(operand: Any) -> NDArray[Any]:
    """The elements of a tensor, or of the list or array that a DSL user gave in its place.

    In a model it can be any tensor. What is built from then on serves only these values, so ask
    only for what decides the form of a definition, such as axes.
    """
    if not isinstance(operand, Tensor):
        return np.asarray(operand)
    if isinstance(operand.op, ConstantOp):
        return operand.op.value
    sizes = tracing.get()
    if is_constant(operand):
        from refcomp.oracle import evaluate

        return evaluate(operand, {})  # type: ignore[no-any-return]
    if sizes and sizes.is_eager:
        return sizes.evaluate(operand)
    if not sizes:
        raise ArgumentError(
            f"the value of {operand.name} decides a shape, so it must be known now: "
            "pass a list, an array or a te.constant"
        )
    shape, is_float = [*map(int, operand.shape)], dtypes.is_float(operand.dtype)

    def word(*at: Expr) -> Expr:
        element = Load(operand, [*map(as_index, at)])
        wide = Reinterpret(Cast(element, "float64"), "int64") if is_float else element
        return Expr(wide).astype("int64")

    known = [exact(element) for element in elements_of(operand) or ()]
    if not known or not all(node and not node.reads for node in known):
        words = operand if operand.dtype == "int64" else te.compute(shape, word, "value")
        known = [sizes.read(words, n, is_size=False) for n in range(math.prod(shape))]
    values = np.array([sizes.fix(node) for node in known if node], np.int64).reshape(shape)
    return (values.view(np.float64) if is_float else values).astype(dtypes.to_numpy(operand.dtype))


def tabulated(table: Tensor) -> Tensor:
    """A table that follows from sizes, worked out now if they are fixed."""
    return te.constant(value_of(table), table.name) if is_constant(table) else table


def is_constant(tensor: Tensor) -> bool:
    """Whether it depends on no input and no open size."""
    pending, seen = [tensor.op], {tensor.op}
    while pending:  # which stops at the first sign, long before it has seen a whole model
        op = pending.pop()
        if type(op) is PlaceholderOp or op.variables:
            return False
        pending += {source.op for source in op.input_tensors} - seen
        seen.update(pending)
    return True
