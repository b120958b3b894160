"""NumPy's broadcasting rule, and the operators on whole tensors that follow it."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir.nodes import ONE, Call, Node
from refcomp.te.computation import compute
from refcomp.te.expr import AxisVar, Expr, from_index, in_definition, tracing
from refcomp.te.tensor import Tensor, apply_method, as_extents, namesakes, normal_form


def broadcast_shape(*shapes: Any) -> tuple[Expr, ...]:
    """The shape that all of `shapes` broadcast to. A `te.var` matches only itself."""
    listed = [as_extents(shape) for shape in shapes]
    result: list[Node] = []
    for position in range(-max(map(len, listed), default=0), 0):
        extent: Node | None = ONE
        for extents in (extents for extents in listed if len(extents) >= -position):
            if (extent := _common_extent(extent or ONE, extents[position])) is None:
                named = " and ".join(map(str, listed))
                raise ExprError(f"the shapes {named} do not broadcast{namesakes(*listed)}")
        result.append(extent or ONE)
    return tuple(map(from_index, result))


def _common_extent(a: Node, b: Node) -> Node | None:
    """Two open sizes are taken to be equal, unless the example has 1 for only one of them."""
    if a is b or ONE in (a, b):
        return b if a is ONE else a
    if sizes := tracing.get():
        if sizes.presume(Call("eq", a, b), "two sizes must broadcast"):
            return min(a, b, key=lambda extent: (bool(extent.vars), extent.rank[1]))
        for one, other in ((a, b), (b, a)):
            if sizes.presume(Call("eq", one, ONE)):
                return other
    return None


def broadcast_index(extent: Node, index: Any) -> Any:
    """The subscript, in a dimension of `extent`, for `index` in one that it broadcasts to."""
    return 0 if normal_form(extent) is ONE else index


def broadcast_element(tensor: Tensor, indices: Sequence[Any]) -> Expr:
    """The element of `tensor` that lands at `indices` of a shape that it broadcasts to."""
    return tensor(*map(broadcast_index, tensor.extents, indices[len(indices) - tensor.ndim :]))


def elementwise(function: Callable[..., Any], *operands: Any, name: str = "elementwise") -> Tensor:
    """`function` applied to the elements of tensors, which broadcast. Scalars pass through."""
    shape = broadcast_shape(*(o.shape for o in operands if isinstance(o, Tensor)))

    def element(*indices: Expr) -> Any:
        return function(
            *(broadcast_element(o, indices) if isinstance(o, Tensor) else o for o in operands)
        )

    return compute(shape, element, name=name)  # type: ignore[no-any-return]


def on_tensors(function: Callable[..., Expr], name: str = "") -> Callable[..., Any]:
    """A function of scalars that also takes whole tensors, which broadcast.

    Within a body, a tensor of no dimensions stands for its one element.
    """

    @wraps(function)
    def lifted(*operands: Any, **options: Any) -> Any:
        tensors = [x for x in operands if isinstance(x, Tensor)]
        is_body = in_definition.get() or any(isinstance(x, Expr) for x in operands)
        if not any(tensor.extents or not is_body for tensor in tensors):
            return function(*operands, **options)
        label = f"T_{name or function.__name__}"
        return elementwise(partial(function, **options), *operands, name=label)

    return lifted


@apply_method.register
def _apply_to_elements(tensor: Tensor, method: str, *others: Any) -> Tensor | Expr:
    if method == "astype":
        return elementwise(lambda x: x.astype(*others), tensor, name="T_cast")
    operator, other = getattr(Expr, method), others[0] if others else None
    if isinstance(other, Expr) and (
        other.node.reads or any(isinstance(var, AxisVar) for var in other.node.vars)
    ):
        return operator(tensor(), other)  # type: ignore[no-any-return]  # rank 0, inside a body
    return elementwise(operator, tensor, *others, name=f"T_{method.strip('_').removeprefix('r')}")
