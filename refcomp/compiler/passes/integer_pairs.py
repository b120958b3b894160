"""Holds two terms of a quantised product in each 32-bit word, which a CPU multiplies at once.

    sum over k < 2n of  A[k] * B[k]
    sum over k < n  of  low(P[k]) * low(Q[k]) + high(P[k]) * high(Q[k]),    P[k] = (A[k], A[k + n])

A code less its zero point needs nine bits, so halves hold it exactly, and nothing saturates.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from refcomp.compiler.rewrite import define, operations, rebuild, recurrent
from refcomp.ir import dtypes
from refcomp.ir.nodes import TRUE, ZERO, Call, Cast, Const, Load, Node, Select
from refcomp.ir.traversal import substitute
from refcomp.kernels.scheduling.accesses import volume
from refcomp.kernels.scheduling.inlining import is_contraction
from refcomp.lowering.passes.instructions import products_of_halves
from refcomp.te import ComputeOp, IterVar, Operation, Tensor

_HALF = 1 << 15
_DEEPEST = 12  # nodes, to which a bound is sought


def pair_integers(outputs: Sequence[Tensor]) -> list[Tensor]:
    steps = recurrent(operations(outputs))

    @cache
    def pairs(tensor: Tensor, dimension: int) -> Tensor:
        extents = list(tensor.extents)
        extents[dimension] = Const(volume([extents[dimension]]) // 2)

        def element(*at: Node) -> Node:
            later = list(at)
            later[dimension] = Call("add", at[dimension], extents[dimension])
            low = Call("and", Load(tensor, at), Const(2 * _HALF - 1, "int32"))
            return Call("or", low, Call("shl", Load(tensor, later), Const(16, "int32")))

        return define("pairs", extents, element, tensor.op)

    def rule(old: Operation, op: Operation) -> Operation:
        if not isinstance(op, ComputeOp) or op.values[0].dtype != "int32" or old in steps:
            return op
        match op.reduction, op.values[0]:
            case reduction, Call("mul", (Load() as a, Load() as b)) if is_contraction(op):
                assert reduction
            case _:
                return op
        is_plain_sum = reduction.combiner.kind == "sum" and reduction.where is TRUE
        if not is_plain_sum or max(_magnitude(a), _magnitude(b)) >= _HALF:
            return op
        for axis in op.reduce_axis:
            dimensions = _spanned_by(axis, a), _spanned_by(axis, b)
            if dimensions[0] is None or dimensions[1] is None or volume([axis.extent]) % 2:
                continue
            half = IterVar(axis.name, "reduce", Const(volume([axis.extent]) // 2))
            words = [
                Load(pairs(x.source, d), x.indices) for x, d in zip((a, b), dimensions, strict=True)
            ]
            term = substitute(products_of_halves(*words), {axis.symbol: half.symbol})
            axes = tuple(half if other is axis else other for other in op.reduce_axis)
            return ComputeOp(
                op.name, op.axis, [term], replace(reduction, axes=axes), attrs=op.attrs
            )
        return op

    return rebuild(outputs, rule)


def _spanned_by(axis: IterVar, load: Load) -> int | None:
    """The one dimension that `axis` subscripts, if it runs over all of it."""
    match [n for n, index in enumerate(load.indices) if axis.symbol in index.vars]:
        case [n] if load.indices[n] is axis.symbol and axis.start is ZERO:
            is_whole = load.source.extents[n] is axis.extent and isinstance(axis.extent, Const)
            return n if is_whole else None
    return None


def _magnitude(node: Node, depth: int = _DEEPEST) -> int:
    """A bound on the absolute value of an integer expression."""
    limit = max(map(abs, dtypes.integer_range(node.dtype)))
    if not depth or node.dtype != "int32":
        return limit
    match node:
        case Const(value):
            return abs(value)
        case Cast(value) if dtypes.is_integer(value.dtype):
            return min(limit, _magnitude(value, depth - 1))
        case Call("add" | "sub", sides) | Select(args=(_, *sides)):
            return min(limit, sum(_magnitude(side, depth - 1) for side in sides))
        case Load(Tensor(op=ComputeOp(reduction=None) as op) as source):
            return _magnitude(op.values[source.value_index], depth - 1)
    return limit
