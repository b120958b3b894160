"""Chooses the order in which each intermediate tensor's dimensions lie in memory.

A contraction puts last the axis that its vectors run along: for a convolution, the channels. The
stages after it follow suit, so a network stays in that layout from its first layer to its last.
"""

from collections.abc import Sequence
from itertools import permutations

from refcomp.compiler.passes.fusion import fuse_if_changed, reshaped_source
from refcomp.compiler.rewrite import (
    dissolving,
    operations,
    readers_of,
    rebuild,
    recurrent,
    split_axis,
    view_of,
)
from refcomp.ir.nodes import ZERO, Call, Const, Load, Node
from refcomp.ir.traversal import loads
from refcomp.kernels.scheduling.accesses import Accesses, volume
from refcomp.kernels.scheduling.groups import best_tiles
from refcomp.kernels.scheduling.inlining_choice import is_contraction, is_view
from refcomp.kernels.scheduling.rule_context import Machine
from refcomp.te import ComputeOp, IterVar, Operation, Tensor

_MOST_PERMUTED = 4  # axes, of which every order is tried
_MANY_CHANNELS = 16


def choose_layouts(outputs: Sequence[Tensor], machine: Machine) -> list[Tensor]:
    order = operations(outputs)
    readers, steps = readers_of(order), recurrent(order)
    in_order = {tensor.op for tensor in outputs}  # these are wanted as they were defined
    in_order.update(t.op for op in order if not isinstance(op, ComputeOp) for t in op.input_tensors)
    laid_out: set[Operation] = set()  # those whose last axis the stages after them should follow

    def rule(old: Operation, op: Operation) -> Operation:
        if not isinstance(op, ComputeOp) or old in steps or (old in in_order and not op.reduction):
            return op
        axes, whole, leads = None, op, True
        places: dict[IterVar, Node] = {axis: axis.symbol for axis in op.axis}
        if is_contraction(op):
            tiles = best_tiles(Accesses(op), machine, may_lay_out=True)
            axes = _with_last(op, tiles[0].column) if tiles else None
        elif _follows(op, laid_out):
            op, places = _unfused(op, laid_out)
            axes = _with_last(op, _inherited(op, laid_out)) or (None if op is whole else [*op.axis])
        else:
            axes = _with_last(op, _summed_over(op, old, readers[old])) if is_view(op) else None
            leads = axes is not None
        if axes is None and len(readers[old]) == 1 and old not in in_order:
            axes = _as_viewed(op, old, readers[old][0])
        stored = op.rewritten(lambda node: node, axis=axes) if axes else op
        laid_out.update([stored] if leads else [])
        return dissolving(view_of(stored, whole, [places[axis] for axis in axes])) if axes else op

    return fuse_if_changed(outputs, rebuild(outputs, rule))


def _follows(op: ComputeOp, laid_out: set[Operation]) -> bool:
    """A bare copy does not: it was kept in order to move the elements."""
    is_copy = not op.reduction and isinstance(op.values[0], Load)
    return not is_copy and not laid_out.isdisjoint(tensor.op for tensor in op.input_tensors)


def _with_last(op: ComputeOp, last: IterVar | None) -> list[IterVar] | None:
    """The axes with `last` at the end, or None if that would not move any element."""
    long = [axis for axis in op.axis if volume([axis.extent]) > 1]
    if last is None or last.kind != "spatial" or last is long[-1]:
        return None
    return [*(axis for axis in op.axis if axis is not last), last]


def _unfused(op: ComputeOp, laid_out: set[Operation]) -> tuple[ComputeOp, dict[IterVar, Node]]:
    """`op` with an axis for each of the dimensions that a reshape merged, if they lie apart now.

    The second result has the value of each spatial axis in terms of the old ones.
    """
    places: dict[IterVar, Node] = {axis: axis.symbol for axis in op.axis}
    for _ in range(_MOST_PERMUTED):
        accesses = Accesses(op)
        moved = [load for load in accesses.loads if load.source.op in laid_out]
        cuts = [
            (axis, period)
            for axis in (*accesses.spatial, *accesses.reduce)
            for period in accesses.periods(axis)[::-1]
            if axis.start is ZERO and isinstance(axis.extent, Const)
            if 1 < period < axis.extent.value and axis.extent.value % period == 0
            if any(accesses.stride(load, axis) is None for load in moved)
        ]
        if not cuts or _inherited(op, laid_out) is not None:
            break
        axis, period = cuts[0]
        op, parts = split_axis(op, axis, period)
        if axis.kind == "spatial":
            place = places.pop(axis)
            digits = [Call(name, place, Const(period)) for name in ("floordiv", "floormod")]
            places.update(zip(parts, digits, strict=True))
    return op, places


def _inherited(op: ComputeOp, laid_out: set[Operation]) -> IterVar | None:
    """The axis along which the largest input that has been laid out is contiguous."""
    accesses = Accesses(op)
    moved = [load for load in accesses.loads if load.source.op in laid_out]
    if (load := max(moved, key=accesses.elements, default=None)) is None:
        return None
    axes = (*accesses.spatial[::-1], *accesses.reduce)
    return next((axis for axis in axes if accesses.stride(load, axis, 4) == 1), None)


def _summed_over(op: ComputeOp, old: Operation, readers: Sequence[Operation]) -> IterVar | None:
    """The channels of a padded input, which the convolution that reads it adds up."""
    for reader in (r for r in readers if isinstance(r, ComputeOp) and is_contraction(r)):
        terms = {r.symbol for r in reader.reduce_axis if volume([r.extent]) >= _MANY_CHANNELS}
        for load in (load for load in loads(*reader.values) if load.source.op is old):
            if any(len(index.vars) > 1 for index in load.indices):
                return next(
                    (a for a, i in zip(op.axis, load.indices, strict=True) if i in terms), None
                )
    return None


def _as_viewed(op: ComputeOp, old: Operation, reader: Operation) -> list[IterVar] | None:
    """The order that leaves `reader`, a transposing copy, with nothing to move."""
    if not isinstance(reader, ComputeOp) or not isinstance(load := reader.values[0], Load):
        return None
    long = [n for n, axis in enumerate(op.axis) if volume([axis.extent]) > 1]
    if load.source.op is not old or not 2 < len(long) <= _MOST_PERMUTED + 1:
        return None
    short = [n for n in range(len(op.axis)) if n not in long]
    for leading in permutations(long[:-1]):
        order = [*short, *leading, long[-1]]
        trial = Tensor(op, 0, op.name, tuple(op.axis[n].extent for n in order), load.dtype)
        if reshaped_source(reader, Load(trial, [load.indices[n] for n in order])):
            return None if list(leading) == long[:-1] else [op.axis[n] for n in order]
    return None
