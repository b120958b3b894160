"""The primitives that add a stage: `cache_read`, `cache_write` and `rfactor`.

Each returns the new tensor or operation, and the schemes that change.
"""

from collections.abc import Sequence
from dataclasses import replace

from refcomp.ir import dtypes
from refcomp.ir.algebra import polynomial
from refcomp.ir.nodes import TRUE, Load, Node, Var, conjunction
from refcomp.ir.origin import caller
from refcomp.ir.traversal import redirect, substitute
from refcomp.te.computation import ComputeOp, guarded
from refcomp.te.expr import IterVar
from refcomp.te.reduction import Reduction
from refcomp.te.schedule.relations import (
    ByAxis,
    pass_extents_down,
    pass_values_down,
    pass_values_up,
)
from refcomp.te.schedule.schemes import Scheme, Schemes, root_axes, trip_count
from refcomp.te.schedule.stage import Stage
from refcomp.te.tensor import Operation, Tensor


def _symbols(axes: Sequence[IterVar]) -> list[Node]:
    return [axis.symbol for axis in axes]


def _and_then(first: Node, second: Node) -> Node:
    return conjunction(first, guarded(first, second))


def _restarted(scheme: Scheme, op: ComputeOp) -> Scheme:
    """`scheme` for a new operation: in the same place, but with its loops as yet unscheduled."""
    return Scheme(
        op, scheme.definition, root_axes(op), attachment=scheme.attachment, inlined=scheme.inlined,
        scope=scheme.scope, reordered=scheme.reordered, time=scheme.time,
    )  # fmt: skip


def _extents(stage: Stage, primitive: str) -> ByAxis:
    if any(leaf.kind == "mixed" for leaf in stage.scheme.leaves):
        stage.refuse(primitive, "it must come before a spatial loop is fused with a reduce loop")
    roots = {axis: trip_count(axis) for axis in root_axes(stage.op)}
    return pass_extents_down(stage.scheme.relations, roots)


def _time_among(stage: Stage, leaves: Sequence[IterVar]) -> int | None:
    """A cache that mixed time with another axis would compute rows whose turn has not come."""
    if stage.scheme.time is None or not stage.op.axis:
        return None
    axis = stage.op.axis[stage.scheme.time]
    if stage.scheme.position(axis) is None:
        reason = f"it is a step of a scan, so its time axis {axis.name} must not be split or fused"
        stage.refuse("cache_write", f"{reason} first")
    return [leaf.symbol for leaf in leaves].index(axis.symbol)


def cache_read(
    source: Stage, tensor: Tensor, scope: str, readers: Sequence[Stage]
) -> tuple[Tensor, Schemes]:
    source.check_scope("cache_read", scope)
    if not readers:
        source.refuse("cache_read", "name the stages that are to read the copy")
    tensor = source.origin_op.output(tensor.value_index)
    axes = [IterVar(f"ax{n}", "spatial", extent) for n, extent in enumerate(tensor.extents)]
    cache = ComputeOp(f"{tensor.name}.{scope}", axes, [Load(tensor, _symbols(axes))])
    changed: dict[Operation, Scheme] = {
        cache: Scheme(cache, None, cache.axis, scope=scope, time=source.scheme.time)
    }
    for reader in readers:
        op = reader.computation("cache_read")
        if tensor not in op.input_tensors:
            read = ", ".join(t.name for t in op.input_tensors) or "nothing"
            source.refuse("cache_read", f"{op.name} does not read it; it reads {read}")
        new = op.rewritten(lambda node: redirect(node, {tensor: cache.output(0)}))
        if any(a is not b for a, b in zip(op.reduce_axis, new.reduce_axis, strict=True)):
            source.refuse("cache_read", f"it bounds a loop of {op.name}, so it must be read itself")
        changed[reader.origin_op] = replace(reader.scheme, op=new)
    return cache.output(0), changed


def cache_write(stage: Stage, scope: str) -> tuple[ComputeOp, Schemes]:
    op, scheme = stage.computation("cache_write"), stage.scheme
    stage.check_scope("cache_write", scope)
    extents = _extents(stage, "cache_write")
    leaves = [leaf for leaf in scheme.leaves if leaf.kind == "spatial"]
    time = _time_among(stage, leaves)
    axes = [IterVar(f"{leaf.name}.c", "spatial", extents[leaf]) for leaf in leaves]
    known = dict(zip(leaves, _symbols(axes), strict=True))
    values, guards = pass_values_up(scheme.relations, extents, known)
    exists = conjunction(*guards.values())  # a split that does not divide leaves holes

    def moved(node: Node) -> Node:
        node = substitute(node, {axis.symbol: values[axis] for axis in op.axis})
        return guarded(exists, node) if node.dtype == dtypes.INDEX or not op.reduction else node

    cache = op.rewritten(moved, f"{op.name}.{scope}", axes)
    cache = cache.only_if(exists) if op.reduction else cache
    place = pass_values_down(scheme.relations, extents, {axis: axis.symbol for axis in op.axis})
    reads = [Load(tensor, [place[leaf] for leaf in leaves]) for tensor in cache.outputs]
    copy = ComputeOp(op.name, op.axis, reads, tag=op.tag, attrs=op.attrs)
    copy.origin = op.origin
    return cache, {
        cache: Scheme(
            cache,
            scheme.definition,
            root_axes(cache),
            scope=scope,
            reordered=scheme.reordered,
            time=time,
        ),
        stage.origin_op: replace(_restarted(scheme, copy), definition=None, reordered=None),
    }


def rfactor(stage: Stage, axis: IterVar, factor_axis: int) -> tuple[ComputeOp, Schemes]:
    stage.locate(axis, "rfactor")
    op, scheme = stage.computation("rfactor"), stage.scheme
    extents = _extents(stage, "rfactor")
    if not (reduction := op.reduction) or axis.kind != "reduce":
        stage.refuse("rfactor", f"{axis.name} is not a reduce loop")
    if not -len(op.axis) - 1 <= factor_axis <= len(op.axis):
        stage.refuse("rfactor", f"factor_axis runs from {-len(op.axis) - 1} to {len(op.axis)}")
    ranges = {var for r in op.reduce_axis for var in r.start.vars | r.extent.vars}
    uneven = extents[axis].reads or not extents[axis].vars.isdisjoint(_symbols(op.axis))
    if uneven or not ranges.isdisjoint(_symbols(op.reduce_axis)):
        stage.refuse(
            "rfactor",
            f"the extent of {axis.name} must be the same for every element, and no reduce axis "
            "may depend on another. Split by a constant factor, and use the inner loop",
        )

    factored = IterVar(axis.name, "spatial", extents[axis])
    remaining = [leaf for leaf in scheme.leaves if leaf.kind == "reduce" and leaf is not axis]
    kept = {leaf: _with_extent(leaf, extents[leaf]) for leaf in remaining}
    known = {leaf: (polynomial(new.symbol) - new.start).node() for leaf, new in kept.items()}
    values, guards = pass_values_up(scheme.relations, extents, {**known, axis: factored.symbol})
    terms_at: dict[Var, Node] = {
        r.symbol: (polynomial(values[r]) + r.start).node() for r in op.reduce_axis
    }
    where = _and_then(conjunction(*guards.values()), substitute(reduction.where, terms_at))
    position = factor_axis % (len(op.axis) + 1)
    combiner = reduction.combiner
    partial = ComputeOp(
        f"{op.name}.rf",
        [*op.axis[:position], factored, *op.axis[position:]],
        [substitute(term, terms_at) for term in op.values],
        Reduction(combiner, tuple(kept.values()), where, combiner.identities),
        [dtypes.accumulator(tensor.dtype) for tensor in op.outputs],
    )

    spatial = [IterVar(old.name, "spatial", old.extent) for old in op.axis]
    across = IterVar(f"{axis.name}.v", "reduce", extents[axis])
    indices = _symbols([*spatial[:position], across, *spatial[position:]])
    renamed = {old.symbol: new.symbol for old, new in zip(op.axis, spatial, strict=True)}
    init = tuple(substitute(value, renamed) for value in reduction.init)
    total = ComputeOp(
        op.name,
        spatial,
        [Load(tensor, indices) for tensor in partial.outputs],
        Reduction(combiner, (across,), TRUE, init),
        [tensor.dtype for tensor in op.outputs],
        op.tag,
        op.attrs,
    )
    partial.origin = total.origin = op.origin
    time = None if scheme.time is None else scheme.time + (position <= scheme.time)
    return partial, {
        partial: Scheme(
            partial, scheme.definition, root_axes(partial), scope=scheme.scope, time=time
        ),
        stage.origin_op: replace(_restarted(scheme, total), reordered=caller()),
    }


def _with_extent(leaf: IterVar, extent: Node) -> IterVar:
    """The loop as a reduce axis of its own: the same object, if its extent is right already."""
    return leaf if leaf.extent is extent else IterVar(leaf.name, "reduce", extent, leaf.start)
