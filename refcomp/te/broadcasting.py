"""NumPy's broadcasting rule, and the operators on whole tensors that follow it."""

from collections.abc import Callable, Sequence
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir.nodes import ONE, Node
from refcomp.te.computation import compute
from refcomp.te.expr import AxisVar, Expr, from_index
from refcomp.te.tensor import Tensor, as_extents


def broadcast_shape(*shapes: Any) -> tuple[Expr, ...]:
    """The shape that all of `shapes` broadcast to. Symbolic extents match only themselves."""
    listed = [as_extents(shape) for shape in shapes]
    result: list[Node] = []
    for position in range(-max(map(len, listed), default=0), 0):
        sizes = {extents[position] for extents in listed if len(extents) >= -position} - {ONE}
        if len(sizes) > 1:
            raise ExprError(f"the shapes {' and '.join(map(str, listed))} do not broadcast")
        result.append(sizes.pop() if sizes else ONE)
    return tuple(map(from_index, result))


def broadcast_element(tensor: Tensor, indices: Sequence[Any]) -> Expr:
    """The element of `tensor` that lands at `indices` of a shape that it broadcasts to."""
    own = indices[len(indices) - tensor.ndim :]
    return tensor(*(0 if e is ONE else i for e, i in zip(tensor.extents, own, strict=True)))


def elementwise(function: Callable[..., Any], *operands: Any, name: str = "elementwise") -> Tensor:
    """`function` applied to the elements of tensors, which broadcast. Scalars pass through."""
    shape = broadcast_shape(*(o.shape for o in operands if isinstance(o, Tensor)))

    def element(*indices: Expr) -> Any:
        return function(
            *(broadcast_element(o, indices) if isinstance(o, Tensor) else o for o in operands)
        )

    return compute(shape, element, name=name)  # type: ignore[no-any-return]


def apply_operator(method: str, operands: Sequence[Any]) -> Tensor | Expr:
    """A Python operator whose first operand is a tensor."""
    operator = getattr(Expr, method)
    tensor, other = operands[0], operands[-1]
    if isinstance(other, Expr) and (
        other.node.reads or any(isinstance(var, AxisVar) for var in other.node.vars)
    ):
        return operator(tensor(), other)  # type: ignore[no-any-return]  # rank 0, inside a body
    return elementwise(operator, *operands, name=f"T_{method.strip('_').removeprefix('r')}")
