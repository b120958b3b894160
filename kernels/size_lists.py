"""Short tensors of integers whose elements are known as expressions in sizes.

Exported models work out shapes with Shape, Gather, Concat and arithmetic. Putting constant
subscripts into those operators' definitions follows the sizes through them, with no kernel:

    Concat(Gather(Shape(x), [0]), [12, -1])    is the list    [batch, 12, -1]
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from refcomp import te
from refcomp.ir import dtypes
from refcomp.ir.constants import exact, fold
from refcomp.ir.dtypes import INDEX
from refcomp.ir.nodes import TRUE, ZERO, Call, Cast, Const, Load, Node, Select
from refcomp.ir.traversal import rewrite, substitute
from refcomp.te import ComputeOp, Expr, Tensor
from refcomp.te.expr import as_index
from refcomp.te.tensor import ConstantOp, normal_form

_LONGEST = 32  # elements
_DEEPEST = 8  # definitions, to which an element is followed
_COMBINERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def size_list(elements: Sequence[Node], shape: Sequence[int], dtype: str, name: str) -> Tensor:
    """The tensor of these indices or conditions, in row-major order."""
    if not any(node.vars for node in elements):
        values = np.array([node.value for node in elements], dtype)  # type: ignore[attr-defined]
        return te.constant(values.reshape(shape), name)
    typed = [node if node.dtype == dtype else fold(Cast(node, dtype)) for node in elements]

    def element(*at: Expr) -> Expr:
        position: Node = ZERO
        for index, extent in zip(at, shape, strict=True):
            position = Call("add", Call("mul", position, Const(extent)), as_index(index))
        value, position = typed[-1], normal_form(position)
        for number in reversed(range(len(typed) - 1)):
            value = Select(Call("le", position, Const(number)), typed[number], value)
        return Expr(value)

    return te.compute(shape, element, name)  # type: ignore[no-any-return]


def elements_of(tensor: Tensor) -> list[Node] | None:
    """Each element of a short tensor, followed as far back as it can be. Data stays a load."""
    if not _is_short(tensor):
        return None
    places = itertools.product(*(range(int(size)) for size in tensor.shape))
    return [_followed(Load(tensor, [*map(Const, at)]), _DEEPEST) for at in places]


def _is_short(tensor: Tensor) -> bool:
    sizes = [e.value if isinstance(e, Const) else math.inf for e in tensor.extents]
    return math.prod(sizes) <= _LONGEST and not dtypes.is_float(tensor.dtype)


def _followed(root: Node, depth: int) -> Node:
    def rule(node: Node) -> Node:
        if not isinstance(node, Load):
            return fold(node) if node.args else node
        at = [normal_form(index) for index in map(exact, node.indices) if index]
        inside = zip(at, node.source.extents, strict=False)
        if len(at) < len(node.indices) or not all(_is_within(*pair) for pair in inside):
            return node
        return _element(Load(node.source, at), depth)

    return rewrite(root, rule)


def _is_within(index: Node, extent: Node) -> bool:
    """A read in an arm that is not taken may be out of range."""
    return isinstance(index, Const) and 0 <= index.value < getattr(extent, "value", 0)


def _element(load: Load, depth: int) -> Node:
    op, at = load.source.op, load.indices
    if isinstance(op, ConstantOp) and not dtypes.is_float(load.dtype):
        return Const(op.value.item(*(index.value for index in at)), load.dtype)  # type: ignore[attr-defined]
    if not isinstance(op, ComputeOp) or not depth or not _is_short(load.source):
        return load
    values = {axis.symbol: index for axis, index in zip(op.axis, at, strict=True)}
    value = _unrolled(op) if op.reduction else op.values[load.source.value_index]
    if value is None or value.dtype != load.dtype:
        return load
    followed = _followed(substitute(value, values), depth - 1)
    if (index := exact(followed)) is None:
        return followed
    index = normal_form(index)
    return fold(Cast(index, load.dtype)) if index.dtype == INDEX else index


def _unrolled(op: ComputeOp) -> Node | None:
    """A short reduction, written out."""
    assert op.reduction
    axes, combine = op.reduce_axis, _COMBINERS.get(op.reduction.combiner.kind)
    sizes = [a.extent.value for a in axes if isinstance(a.extent, Const) and a.start is ZERO]
    if not combine or op.reduction.where is not TRUE or len(sizes) < len(axes):
        return None
    if math.prod(sizes) > _LONGEST:
        return None
    terms = [
        substitute(op.values[0], {a.symbol: Const(n) for a, n in zip(axes, at, strict=True)})
        for at in itertools.product(*map(range, sizes))
    ]
    return reduce(partial(Call, combine), terms, op.reduction.init[0])
