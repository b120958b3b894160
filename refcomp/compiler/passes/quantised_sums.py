"""Recognises a product or a convolution of two quantised operands, for `integer_products.py`."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from refcomp.compiler.passes.codes import (
    Codes,
    block_of,
    factors_of,
    minus,
    through_views,
    unfolded,
)
from refcomp.ir.dot_products import NOUGHT
from refcomp.ir.nodes import TRUE, ZERO, Const, Load, Node, Select, Var, cast
from refcomp.ir.traversal import loads, replace_loads, substitute, walk
from refcomp.kernels.scheduling.accesses import volume
from refcomp.kernels.scheduling.inlining_choice import is_contraction
from refcomp.te import ComputeOp, IterVar, Operation


@dataclass(frozen=True)
class QuantisedSum:
    """A sum of `data * weights * scales`, whose codes are to be gathered in words along `k`.

    The codes are in terms of `windows`, each an axis that stands for a subscript such as `y + tap`.
    """

    op: ComputeOp
    data: Codes
    weights: Codes
    scales: list[Node]
    k: IterVar
    block: int  # how many values of `k` share their scales and zeros; 0 if all do
    windows: dict[IterVar, Node]
    reads: list[Load]  # of the term, in terms of the windows

    def placed(self, node: Node) -> Node:
        """`node` in terms of the sum's own axes."""
        return substitute(node, {axis.symbol: index for axis, index in self.windows.items()})

    def axes_of(self, variables: Collection[Var]) -> list[IterVar]:
        """The axes that have these symbols, in the order in which the term's operand has them."""
        axes = (*self.op.axis, *self.windows, *self.op.reduce_axis)
        found = [axis for axis in axes if axis.symbol in variables]
        covering = [x for x in self.reads if all(axis.symbol in x.vars for axis in found)]
        read = min(covering, key=lambda load: len(load.vars), default=None)
        order = list(walk(*read.indices)) if read else [axis.symbol for axis in found]
        return sorted(found, key=lambda axis: order.index(axis.symbol))


def quantised_sum(op: ComputeOp, constants: Collection[Operation]) -> QuantisedSum | None:
    """`op` taken apart, if it sums products of two codes whose scales change only by blocks."""
    if not _is_plain_sum(op):
        return None
    term, windows = _with_windows(op)
    terms = {a.symbol for a in op.reduce_axis} | {axis.symbol for axis in windows}
    factors = factors_of(term)
    codes = [f for f in factors if isinstance(f, Codes) and f.vars & terms]
    if len(codes) != 2 or not is_contraction(op):
        return None
    scales = [
        through_views(f) if isinstance(f, Node) and f.vars & terms else _value(f, term.dtype)
        for f in factors
        if all(f is not side for side in codes)
    ]
    shared = [a for a in op.reduce_axis if all(a.symbol in side.code.vars for side in codes)]
    if not shared:
        return None
    k = max(shared, key=lambda axis: volume([axis.extent]))
    codes = [side.centred() if block_of(side.zero, k) == 1 else side for side in codes]
    codes.sort(key=lambda side: all(load.source.op in constants for load in loads(side.code)))
    data, weights = codes[0], replace(codes[1], code=unfolded(codes[1].code, constants))
    others = [*scales, data.zero, weights.zero]
    block = math.gcd(*(block_of(node, k) for node in others))
    product = QuantisedSum(op, data, weights, scales, k, block, windows, loads(term))
    summed = {axis.symbol for axis in op.reduce_axis}
    is_hidden = any(k.symbol in index.vars for index in windows.values())
    if is_hidden or not (block or all(summed.isdisjoint(product.placed(n).vars) for n in others)):
        return None
    return product


def _is_plain_sum(op: ComputeOp) -> bool:
    if not (reduction := op.reduction) or reduction.combiner.kind != "sum":
        return False
    is_whole = reduction.where is TRUE and reduction.init == reduction.combiner.identities
    is_fixed = all(a.start is ZERO and isinstance(a.extent, Const) for a in op.reduce_axis)
    return is_whole and is_fixed and volume(a.extent for a in op.reduce_axis) > 1


def _with_windows(op: ComputeOp) -> tuple[Node, dict[IterVar, Node]]:
    """The term, with a new axis for each subscript that mixes axes or comes from data."""
    term, axes = op.values[0], dict[tuple[Node, Node], IterVar]()
    if any(isinstance(node, Select) for node in walk(term)):
        return term, {}  # its condition may be what keeps a subscript in range

    def subscript(index: Node, extent: Node) -> Node:
        if not index.reads and len(index.vars & own) <= 1:
            return index
        return axes.setdefault((index, extent), IterVar("at", "spatial", extent)).symbol

    own = {axis.symbol for axis in (*op.axis, *op.reduce_axis)}
    term = replace_loads(
        term, lambda x: Load(x.source, [*map(subscript, x.indices, x.source.extents)])
    )
    windows = {axis: index for (index, _), axis in axes.items()}
    is_nested = any(axis.symbol in index.vars for axis in windows for index in windows.values())
    return (op.values[0], {}) if is_nested else (term, windows)


def _value(factor: Codes | Node, dtype: str) -> Node:
    if isinstance(factor, Node):
        return factor
    value = minus(factor.code, factor.zero)
    return cast(value if factor.inside is TRUE else Select(factor.inside, value, NOUGHT), dtype)
