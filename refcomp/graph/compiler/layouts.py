"""Chooses the order in which each intermediate tensor's dimensions lie in memory.

A contraction puts last the axis that its vectors run along: for a convolution, the channels. The
stages after it follow suit, so a network stays in that layout from its first layer to its last.
"""

from collections.abc import Sequence
from itertools import permutations

from refcomp.graph.compiler.fusion import fuse_if_changed, reshaped_source
from refcomp.graph.compiler.rebuilding import (
    dissolving,
    operations,
    readers_of,
    rebuild,
    recurrent,
    view_of,
)
from refcomp.ir.nodes import Load
from refcomp.ir.traversal import loads
from refcomp.kernels.scheduling.accesses import Accesses, volume
from refcomp.kernels.scheduling.frames import Machine
from refcomp.kernels.scheduling.groups import best_tiles
from refcomp.kernels.scheduling.inlining import is_contraction, is_view
from refcomp.te import ComputeOp, IterVar, Operation, Tensor

_MOST_PERMUTED = 4  # axes, of which every order is tried
_MANY_CHANNELS = 16


def choose_layouts(outputs: Sequence[Tensor], machine: Machine) -> list[Tensor]:
    order = operations(outputs)
    readers, steps = readers_of(order), recurrent(order)
    in_order = {tensor.op for tensor in outputs}  # these are wanted as they were defined
    in_order.update(t.op for op in order if not isinstance(op, ComputeOp) for t in op.input_tensors)
    permuted: set[Operation] = set()

    def rule(old: Operation, op: Operation) -> Operation:
        if not isinstance(op, ComputeOp) or old in steps or (old in in_order and not op.reduction):
            return op
        axes = None
        if is_contraction(op):
            tiles = best_tiles(Accesses(op), machine, may_lay_out=True)
            axes = _with_last(op, tiles[0].column) if tiles else None
        elif not permuted.isdisjoint(tensor.op for tensor in op.input_tensors):
            axes = _with_last(op, _inherited(op, permuted))
        elif is_view(op):
            axes = _with_last(op, _summed_over(op, old, readers[old]))
        is_vector_moved = axes is not None
        if axes is None and len(readers[old]) == 1 and old not in in_order:
            axes = _as_viewed(op, old, readers[old][0])
        if axes is None:
            return op
        stored = op.rewritten(lambda node: node, axis=axes)
        permuted.update([stored] if is_vector_moved else [])
        return dissolving(view_of(stored, op, [axis.symbol for axis in axes]))

    return fuse_if_changed(outputs, rebuild(outputs, rule))


def _with_last(op: ComputeOp, last: IterVar | None) -> list[IterVar] | None:
    """The axes with `last` at the end, or None if that would not move any element."""
    long = [axis for axis in op.axis if volume([axis.extent]) > 1]
    if last is None or last is long[-1]:
        return None
    return [*(axis for axis in op.axis if axis is not last), last]


def _inherited(op: ComputeOp, permuted: set[Operation]) -> IterVar | None:
    """The axis along which the largest input that was given a new layout is contiguous."""
    accesses = Accesses(op)
    moved = [load for load in accesses.loads if load.source.op in permuted]
    if (load := max(moved, key=accesses.elements, default=None)) is None:
        return None
    return next((a for a in accesses.spatial[::-1] if accesses.stride(load, a, 4) == 1), None)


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
