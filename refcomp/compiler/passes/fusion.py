"""Fuses stages: the cheap ones into their readers, and epilogues onto their reductions."""

from collections.abc import Sequence

from refcomp.compiler.rewrite import (
    dissolving,
    operations,
    readers_of,
    rebuild,
    recurrent,
    simplified,
    view_of,
)
from refcomp.ir.algebra import Polynomial, polynomial, simplify
from refcomp.ir.nodes import ONE, ZERO, Call, Load, Node
from refcomp.ir.traversal import loads, substitute
from refcomp.kernels.scheduling.accesses import element_count, facts_of, offset_of, slope
from refcomp.kernels.scheduling.groups import same_elements
from refcomp.kernels.scheduling.inlining_choice import choose_inlined, is_view
from refcomp.te import ComputeOp, IterVar, Operation, Tensor


def fuse(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Expand each stage that needs no memory into its readers."""
    order = operations(outputs)
    kept = {tensor.op for tensor in outputs}
    for op in (op for op in order if isinstance(op, ComputeOp)):
        # A subscript that comes from data is checked against the tensor's own shape.
        kept.update(x.source.op for x in loads(*op.expressions) if any(i.reads for i in x.indices))
    inlined = choose_inlined(order, kept)

    def rule(old: Operation, op: Operation) -> Operation:
        return dissolving(op) if old in inlined and isinstance(op, ComputeOp) else op

    return rebuild(outputs, rule, deferred=set(filter(_has_bare_subscripts, inlined)))


def _has_bare_subscripts(op: Operation) -> bool:
    """Then expanding its inputs gives the simplifier nothing new to work on."""
    values = op.values if isinstance(op, ComputeOp) else ()
    return not any(index.args for load in loads(*values) for index in load.indices)


def fuse_if_changed(before: Sequence[Tensor], after: list[Tensor]) -> list[Tensor]:
    """For a pass that leaves views behind."""
    return after if after == list(before) else fuse(after)


def align_epilogues(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Give a stage the shape of the reduction that it finishes, so that the two can share loops.

    E[h, i, d] = P[i, 32 * h + d] * s    becomes    F[i, j] = P[i, j] * s,   and E a view of F
    """
    order = operations(outputs)
    readers, steps = readers_of(order), recurrent(order)

    def rule(old: Operation, op: Operation) -> Operation:
        if not isinstance(op, ComputeOp) or op.reduction or is_view(op) or old in steps:
            return op
        sources = [t.op for t in old.input_tensors]
        if not any(getattr(s, "reduction", None) and len(readers[s]) == 1 for s in sources):
            return op
        reads = [load for load in loads(*op.values) if getattr(load.source.op, "reduction", None)]
        if any(same_elements(op, load.source.op, load.indices) is not None for load in reads):
            return op
        return next(filter(None, (_in_shape_of(load, op) for load in reads)), op)

    return fuse_if_changed(outputs, rebuild(outputs, rule))


def _in_shape_of(load: Load, op: ComputeOp) -> ComputeOp | None:
    """`op` as a view of a stage shaped like the tensor, if `load` visits each element once."""
    if (strides := _mixed_radix(load, op)) is None:
        return None
    axes = [IterVar(f"i{n}", "spatial", extent) for n, extent in enumerate(load.source.extents)]
    place = Polynomial()
    for axis in axes:
        place = place * axis.extent + axis.symbol
    digits = {axis.symbol: ZERO for axis in op.axis} | {
        axis.symbol: Call("floormod", Call("floordiv", place.node(), stride), axis.extent)
        for axis, stride in strides.items()
    }
    moved = op.rewritten(lambda node: substitute(node, digits), axis=axes)  # type: ignore[arg-type]
    return view_of(simplified(moved, lambda node: node), op, load.indices)


def _mixed_radix(load: Load, op: ComputeOp) -> dict[IterVar, Node] | None:
    """The place value of each axis, if the axes are the digits of the element's offset."""
    offset = offset_of(load, facts_of(op))
    slopes = {a: slope(offset, a.symbol) or 0 for a in op.axis if a.extent is not ONE}
    size, rebuilt, strides = polynomial(1), Polynomial(), {}
    for axis in sorted(slopes, key=slopes.__getitem__):
        strides[axis], rebuilt = size.node(), rebuilt + size * axis.symbol
        size *= axis.extent
    is_whole = size.terms and size.node() is element_count(load.source.extents)
    return strides if is_whole and rebuilt.node() is offset else None


def reshaped_source(op: Operation, load: Node | None = None) -> Tensor | None:
    """The tensor whose memory holds the elements of `op` as they are, if `op` only reshapes it.

    `load` is tried in place of the operation's own value.
    """
    if not isinstance(op, ComputeOp) or op.reduction or len(op.values) > 1:
        return None
    load, facts, result = load or op.values[0], facts_of(op), op.output(0)
    if not isinstance(load, Load) or element_count(load.source.extents) is not element_count(
        result.extents
    ):
        return None
    own = offset_of(Load(result, [axis.symbol for axis in op.axis]), facts)
    is_same = simplify(Call("sub", offset_of(load, facts), own), facts) is ZERO
    return load.source if is_same else None
